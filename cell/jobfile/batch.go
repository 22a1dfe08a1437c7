package jobfile

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"go.starlark.net/starlark"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/plaintext"
)

var afterField = field{
	name: "after", process: true, aliases: []string{"depends_on", "dependency", "dependencies", "needs", "requires"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
		s.After = slices.DeleteFunc(listOf(r, v, r.dependency), func(d *cell.Dependency) bool { return d == nil })
	},
	show: func(s *cell.JobSpec) []Setting {
		return single(showEach(s.After, func(d *cell.Dependency) string {
			if d.Until == cell.Dependency_SUCCEEDED {
				return literal(d.Job)
			}
			return strings.ToLower(d.Until.String()) + "(" + literal(d.Job) + ")"
		}))
	},
}

var inputsField = field{
	name: "inputs", only: cell.JobSpec_BATCH,
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
		s.Inputs = slices.DeleteFunc(listOf(r, v, r.input), func(i *cell.Input) bool { return i == nil })
	},
	show: func(s *cell.JobSpec) []Setting {
		return single(showEach(s.Inputs, func(input *cell.Input) string {
			text := literal(input.Job)
			if input.Path != "" {
				text += ", path = " + literal(input.Path)
			}
			if input.SameIndex {
				text += ", same_index = True"
			}
			return "outputs_of(" + text + ")"
		}))
	},
}

var outputsField = field{
	name: "outputs", only: cell.JobSpec_BATCH, aliases: []string{"results"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
		s.Outputs = listOf(r, v, func(v starlark.Value) string { return plainPath(r.text(v)) })
	},
	show: func(s *cell.JobSpec) []Setting { return single(showList(s.Outputs)) },
}

var maxParallelField = field{
	name: "max_parallel", only: cell.JobSpec_BATCH, aliases: []string{"parallelism", "concurrency", "throttle"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
		problems := len(r.job.problems)
		if s.MaxParallel = r.count(v); s.MaxParallel == 0 && len(r.job.problems) == problems {
			r.fail("with 0 no task could start: leave it out for no limit")
		}
	},
	show: func(s *cell.JobSpec) []Setting { return unlessZero(s.MaxParallel) },
}

var maxFailuresField = field{
	name: "max_failures", only: cell.JobSpec_BATCH, aliases: []string{"fail_fast", "max_failed_indexes"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) { s.MaxFailures = new(r.count(v)) },
	show: func(s *cell.JobSpec) []Setting {
		if s.MaxFailures == nil {
			return nil
		}
		return single(fmt.Sprint(*s.MaxFailures))
	},
}

var forEachField = field{
	name: "for_each", only: cell.JobSpec_BATCH, aliases: []string{"lines", "each_line", "input_file", "array"},
	read: func(r *reader, s *cell.JobSpec, v starlark.Value) {
		path, ok := v.(starlark.String)
		if !ok || path == "" {
			r.expected("the path of a file with one line for each task", v)
			return
		}
		var err error
		if s.ForEach, err = r.lines(string(path)); err != nil {
			r.fail("cannot use %s: %v", path, cause(err))
		}
	},
	show: func(s *cell.JobSpec) []Setting {
		if s.ForEach == nil {
			return nil
		}
		digest := s.ForEach.File.GetDigest()
		return []Setting{{Value: fmt.Sprintf("%s, sha256:%.12s", cell.Count(s.ForEach.Count, "line"), digest), exact: digest}}
	},
}

// plainPath takes "./out/" for "out".
func plainPath(path string) string { return strings.TrimSuffix(strings.TrimPrefix(path, "./"), "/") }

func (r *reader) dependency(value starlark.Value) *cell.Dependency {
	if job, ok := value.(starlark.String); ok {
		return &cell.Dependency{Job: string(job)}
	}
	c, ok := value.(*clause)
	if !ok || c.function != "ended" && c.function != "failed" {
		r.expected("a job's name, ended(JOB) or failed(JOB)", value)
		return nil
	}
	dependency := &cell.Dependency{Until: cell.Dependency_Until(cell.Dependency_Until_value[strings.ToUpper(c.function)])}
	r.arguments(c, "job", parameters{"job": func(v starlark.Value) { dependency.Job = r.text(v) }})
	return dependency
}

func (r *reader) input(value starlark.Value) *cell.Input {
	if job, ok := value.(starlark.String); ok {
		return &cell.Input{Job: string(job)}
	}
	c, ok := value.(*clause)
	if !ok || c.function != "outputs_of" {
		r.expected("a job's name, or outputs_of(JOB, ...)", value)
		return nil
	}
	input := &cell.Input{}
	r.arguments(c, "job", parameters{
		"job":        func(v starlark.Value) { input.Job = r.text(v) },
		"path":       func(v starlark.Value) { input.Path = plainPath(r.text(v)) },
		"same_index": func(v starlark.Value) { input.SameIndex = r.truth(v) },
	})
	return input
}

func line(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	return starlark.String(cell.Placeholder(cell.LineVariable)), starlark.UnpackArgs("line", args, kwargs)
}

// lines packs a for_each file as its lines alone, so that saving it in another editor changes no job.
func (e *evaluator) lines(name string) (*cell.Lines, error) {
	path := resolve(filepath.Dir(e.name), name)
	if lines := e.lineFiles[path]; lines != nil {
		return proto.CloneOf(lines), nil
	}
	text, err := plaintext.ReadFile(path, cell.MaxLinesSize)
	if err != nil {
		return nil, err
	}
	lines, err := cell.SplitLines(text)
	if err != nil {
		return nil, err
	} else if len(lines) == 0 {
		return nil, errors.New("it has no lines, so there would be no tasks")
	}
	archive := &Archive{Name: "for_each", text: strings.Join(lines, "\n")}
	if archive.Digest, archive.Size, err = archive.stream(io.Discard); err != nil {
		return nil, err
	}
	e.archives[archive.Digest] = archive
	e.warnOfPastedLines(path, text)
	e.lineFiles[path] = &cell.Lines{File: archive.Package(), Count: uint32(len(lines))}
	return e.lineFiles[path], nil
}

// checkCycles finds one among the file's own jobs. The master knows the rest.
func (b *builder) checkCycles(defined map[string]*draft) {
	_, cycle := cell.InOrder(sortedKeys(defined), func(name string) *cell.JobSpec {
		if job := defined[name]; job != nil {
			return job.spec
		}
		return nil
	})
	if len(cycle) > 2 { // A job that waits for itself has been told so.
		b.fail(defined[cycle[0]].locate("after", ""), "after: there is %s", cell.DescribeCycle(cycle))
	}
}
