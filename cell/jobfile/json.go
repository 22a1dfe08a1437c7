package jobfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"borgcell/cell"
	"borgcell/cell/plaintext"
)

// A member is one value of a JSON object or array.
type member struct {
	key  string
	text string
	// offset is where text starts in the file.
	offset int
}

// members lists what is directly inside m, which is valid JSON.
func (m member) members() []member {
	decoder := json.NewDecoder(strings.NewReader(m.text))
	opening, _ := decoder.Token()
	var members []member
	for (opening == json.Delim('{') || opening == json.Delim('[')) && decoder.More() {
		var key string
		if opening == json.Delim('{') {
			token, _ := decoder.Token()
			key, _ = token.(string)
		}
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			break
		}
		end := int(decoder.InputOffset())
		members = append(members, member{key: key, text: m.text[end-len(value) : end], offset: m.offset + end - len(value)})
	}
	return members
}

// A jsonReader hands protojson one member at a time, because protojson stops at its first problem.
type jsonReader struct {
	*builder
	// lineEnds holds the offset of each newline.
	lineEnds []int
}

func readJSON(b *builder, text string) {
	r := &jsonReader{builder: b}
	for offset := range len(text) {
		if text[offset] == '\n' {
			r.lineEnds = append(r.lineEnds, offset)
		}
	}
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		at := r.place(max(0, int(bad.Offset)-1))
		b.fail(at, "this is not valid JSON: %v%s", bad, plaintext.Hint(lineOf(text, at.Line)))
		b.cutShort = true
		return
	}
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		b.fail(r.place(0), `expected what borgcfg render prints: {"jobs": [...]}`)
		return
	}
	for _, m := range (member{text: text}).members() {
		switch at := r.place(m.offset); {
		case m.key == "cell":
			if err := json.Unmarshal([]byte(m.text), &b.cell); err != nil {
				b.fail(at, "cell: expected a string")
			} else if err := cell.CheckLabel(b.cell); err != nil && b.cell != "" {
				b.fail(at, "cell: %v", err)
			}
		case m.key != "jobs":
			b.fail(at, `%s: no such field: the file is {"cell": ..., "jobs": [...]}`, m.key)
		case m.text[0] != '[':
			b.fail(at, "jobs: expected a list")
		default:
			r.readJobs(m)
		}
	}
}

func (r *jsonReader) place(offset int) Place {
	before, _ := slices.BinarySearch(r.lineEnds, offset)
	return Place{File: r.name, Line: before + 1}
}

func (r *jsonReader) readJobs(list member) {
	for _, m := range list.members() {
		switch {
		case len(r.drafts) == cell.MaxJobsPerFile:
			r.fail(r.place(m.offset), "the file is over the limit of %d jobs", cell.MaxJobsPerFile)
			return
		case m.text[0] != '{':
			r.fail(r.place(m.offset), "jobs: expected a job, {...}")
		default:
			r.readJob(m)
		}
	}
}

// protojsonPrefix matches a position in the fragment that protojson saw, which means nothing to the user.
var protojsonPrefix = regexp.MustCompile(`^proto:.*?\(line \d+:\d+\): `)

func (r *jsonReader) readJob(object member) {
	job := &draft{spec: &cell.JobSpec{}}
	r.drafts = append(r.drafts, job)
	known := job.spec.ProtoReflect().Descriptor().Fields()
	byName := map[string]member{}
	job.locate = func(name, element string) Place { return r.locate(object, byName, name, element) }
	for _, m := range object.members() {
		name, message := m.key, ""
		if descriptor := known.ByJSONName(name); descriptor != nil {
			name = string(descriptor.Name())
		}
		var part cell.JobSpec
		if _, repeated := byName[name]; repeated {
			message = "is given twice"
		} else if known.ByName(protoreflect.Name(name)) == nil {
			message = "no such field" + suggestMember(name, known)
		} else if err := protojson.Unmarshal(fmt.Appendf(nil, "{%q:%s}", name, m.text), &part); err != nil {
			message = protojsonPrefix.ReplaceAllString(err.Error(), "")
		} else {
			proto.Merge(job.spec, &part)
		}
		byName[name] = m
		if message != "" {
			job.problems = append(job.problems, cell.Problem{Field: name, Message: message})
			for _, f := range fields {
				if slices.Contains(f.members(), name) {
					job.excused = append(job.excused, f.name)
				}
			}
		}
	}
}

func suggestMember(name string, known protoreflect.FieldDescriptors) string {
	if f := fieldNamed(likelyField(name)); f != nil {
		return didYouMean(strings.Join(f.members(), " or "))
	}
	var names []string
	for i := range known.Len() {
		names = append(names, string(known.Get(i).Name()))
	}
	return suggest(name, names)
}

func (r *jsonReader) locate(job member, byName map[string]member, name, element string) Place {
	candidates := []string{name}
	if f := fieldNamed(name); f != nil {
		candidates = append(candidates, f.members()...)
	}
	for _, candidate := range candidates {
		found, ok := byName[candidate]
		if !ok {
			continue
		}
		for _, inner := range found.members() {
			var text string
			if element != "" && (inner.key == element || json.Unmarshal([]byte(inner.text), &text) == nil && text == element) {
				return r.place(inner.offset)
			}
		}
		return r.place(found.offset)
	}
	return r.place(job.offset)
}
