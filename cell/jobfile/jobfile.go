// Package jobfile turns job files, in Starlark or rendered as JSON, into job
// specs and the archives of their packages.
package jobfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/plaintext"
)

const maxFileSize = 32 * cell.MiB

// Options is all that a job file can learn from outside, other than files.
type Options struct {
	// Vars is what var() reads. One that nothing reads is a problem.
	Vars map[string]string
	// CheckCEL judges constraints and preferences.
	CheckCEL func(expr string) error
	// Print, if set, receives what the file passes to print().
	Print func(message string)
	// Warn, if set, hears of what is valid but probably not meant.
	Warn func(warning Problem)

	// budget is nil but in tests.
	budget *budget
}

// File is a valid job file.
type File struct {
	// Path is empty if the file was not read from one.
	Path string
	Spec *api.JobFile
	// Archives holds the packages by digest. Rendered JSON has none.
	Archives map[string]*Archive
}

// Load reads the job file at path. Its error is always Problems.
func Load(path string, options Options) (*File, error) {
	text, err := plaintext.ReadFile(path, maxFileSize)
	file, err := parse(path, text, err, options)
	if err != nil {
		return nil, err
	}
	file.Path = path
	return file, nil
}

// Read is Load for a stream. Messages call it name, and paths in it are relative to name's folder.
func Read(name string, source io.Reader, options Options) (*File, error) {
	text, err := plaintext.Read(source, maxFileSize)
	return parse(name, text, err, options)
}

func parse(name, text string, readErr error, options Options) (*File, error) {
	if readErr != nil {
		return nil, Problems{unreadable(name, readErr)}
	}
	b := newBuilder(name, options)
	// No Starlark program has a use for a brace at its start.
	if strings.HasPrefix(strings.TrimSpace(text), "{") || strings.EqualFold(filepath.Ext(name), ".json") {
		readJSON(b, text)
	} else if abandoned := evaluate(b, text); abandoned != "" { // It may still be using b.
		return nil, Problems{{Place: Place{File: name}, Message: tooCostly + ": " + abandoned}}
	}
	return b.finish()
}

// Render writes the JSON that the master takes. The same jobs always give the same bytes.
func Render(file *api.JobFile) ([]byte, error) {
	data, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(file)
	if err != nil {
		return nil, err
	}
	var stable bytes.Buffer // protojson varies its spacing on purpose.
	err = json.Indent(&stable, data, "", "  ")
	return append(stable.Bytes(), '\n'), err
}

// A draft is a job as it was read, before it is validated.
type draft struct {
	spec *cell.JobSpec
	// locate finds the element, or failing that the field, or the job itself.
	locate func(field, element string) Place
	// problems are those met in reading. Validation says no more about what they name.
	problems []cell.Problem
	// excused are fields that were probably meant by one that could not be read.
	excused []string
}

// A builder gathers the jobs and problems of one file, in either format.
type builder struct {
	name     string
	options  Options
	cell     string
	drafts   []*draft
	archives map[string]*Archive
	varsRead map[string]bool
	problems Problems
	warned   map[Place]bool
	// cutShort says that not all of the file could be read, so nothing follows from what it lacks.
	cutShort bool
}

func newBuilder(name string, options Options) *builder {
	return &builder{name: name, options: options, archives: map[string]*Archive{}, varsRead: map[string]bool{}, warned: map[Place]bool{}}
}

func (b *builder) fail(at Place, format string, args ...any) {
	b.problems = append(b.problems, Problem{Place: at, Message: fmt.Sprintf(format, args...)})
}

func (b *builder) finish() (*File, error) {
	file := &File{Spec: &api.JobFile{Cell: b.cell}, Archives: b.archives}
	for _, job := range b.drafts {
		file.Spec.Jobs = append(file.Spec.Jobs, job.spec)
	}
	whole := Place{File: b.name}
	if size := int64(proto.Size(file.Spec)); size > cell.MaxFileSpecSize {
		b.fail(whole, "the jobs take %s together, over the limit of %s: split the file, or ship large files as packages",
			cell.FormatSize(size), cell.FormatSize(cell.MaxFileSpecSize))
	} else { // That limit bounds this work too.
		b.checkJobs()
	}
	if !b.cutShort {
		if len(b.drafts) == 0 && len(b.problems) == 0 {
			b.fail(whole, "the file defines no jobs: call service() or batch()")
		}
		for _, key := range sortedKeys(b.options.Vars) {
			if !b.varsRead[key] {
				b.fail(whole, "nothing reads --var %s%s", key, suggest(key, sortedKeys(b.varsRead)))
			}
		}
	}
	if len(b.problems) > 0 {
		return nil, b.problems.tidy(b.name)
	}
	for _, job := range b.drafts {
		b.warnOfPasting(job)
		b.warnOfDroppedVariables(job)
	}
	return file, nil
}

func (b *builder) checkJobs() {
	verdicts := map[string]error{}
	checkCEL := func(expr string) error {
		err, seen := verdicts[expr]
		if !seen {
			if err = b.options.CheckCEL(expr); err != nil {
				err = fmt.Errorf("%w%s", err, plaintext.Hint(expr))
			}
			verdicts[expr] = err
		}
		return err
	}
	defined, specs := map[string]*draft{}, map[string]*cell.JobSpec{}
	for _, job := range b.drafts {
		specs[job.spec.JobName()] = job.spec
	}
	for _, job := range b.drafts {
		problems, unread := job.problems, map[[2]string]bool{}
		for _, problem := range problems {
			unread[[2]string{problem.Field, problem.Element}] = true
		}
		for _, name := range job.excused {
			unread[[2]string{name, ""}] = true
		}
		for _, problem := range append(job.spec.Problems(checkCEL), missingPorts(job.spec, specs)...) {
			if problem.Field == "" || !unread[[2]string{problem.Field, ""}] && !unread[[2]string{problem.Field, problem.Element}] {
				problems = append(problems, problem)
			}
		}
		if first := defined[job.spec.JobName()]; first == nil {
			defined[job.spec.JobName()] = job
		} else if job.spec.Name != "" {
			problems = append(problems, cell.Problem{Field: "name", Message: "a job of this name is already defined at " + first.locate("name", "").outermost()})
		}
		for _, problem := range problems {
			found := Problem{Place: job.locate(problem.Field, problem.Element), Message: problem.String()}
			if cell.CheckLabel(job.spec.Name) == nil {
				found.Job = job.spec.Name
			}
			b.problems = append(b.problems, found)
		}
	}
	b.checkCycles(defined)
}

// resolve returns the path that a file in folder means by name.
func resolve(folder, name string) string {
	if name = filepath.FromSlash(name); filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(folder, name)
}
