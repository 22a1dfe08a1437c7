package jobfile

import (
	"fmt"
	"path/filepath"
	"strconv"

	"go.starlark.net/starlark"

	"borgcell/cell"
	"borgcell/cell/plaintext"
)

func (e *evaluator) predeclared() starlark.StringDict {
	type function func(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error)
	job := func(kind cell.JobSpec_Kind) function {
		return func(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
			return starlark.None, e.define(kind, args, kwargs)
		}
	}
	builtins := starlark.StringDict{}
	for name, call := range map[string]function{
		"service":   job(cell.JobSpec_SERVICE),
		"batch":     job(cell.JobSpec_BATCH),
		"alloc_set": job(cell.JobSpec_ALLOC_SET),
		"defaults":  e.defaults,
		"var":       e.variable,
		"read":      e.read,
		"port":      port,
		"index":     index,
		"autoscale": clauseMaker("autoscale"),
		"schedule":  clauseMaker("schedule"),
		"secret":    clauseMaker("secret"),
		"volume":    clauseMaker("volume"),
		"host_path": clauseMaker("host_path"),

		"http_check":    clauseMaker("http_check"),
		"tcp_check":     clauseMaker("tcp_check"),
		"command_check": clauseMaker("command_check"),
		"rollout":       clauseMaker("rollout"),
		"override":      clauseMaker("override"),
		"sidecar":       clauseMaker("sidecar"),
		"template":      clauseMaker("template"),
		"line":          line,
		"ended":         clauseMaker("ended"),
		"failed":        clauseMaker("failed"),
		"outputs_of":    clauseMaker("outputs_of"),
		"addresses":     addresses,
	} {
		builtins[name] = starlark.NewBuiltin(name, func(_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
			return call(args, kwargs)
		})
	}
	addBounds(builtins)
	return builtins
}

// here returns the calls that led to the running builtin.
func (e *evaluator) here() frames { return sourceFrames(e.thread.CallStack()) }

func (e *evaluator) define(kind cell.JobSpec_Kind, args starlark.Tuple, kwargs []starlark.Tuple) error {
	if len(e.drafts) == cell.MaxJobsPerFile {
		return fmt.Errorf("the file is over the limit of %d jobs", cell.MaxJobsPerFile)
	}
	stack := e.here()
	job := &draft{
		spec:   &cell.JobSpec{Kind: kind},
		locate: func(field, element string) Place { return e.locate(stack, field, element) },
	}
	e.drafts = append(e.drafts, job)
	if len(args) > 0 {
		job.problems = append(job.problems, cell.Problem{Field: "name", Message: fmt.Sprintf(`every field needs its keyword, as in %s(name = "web", ...)`, kind.Word())})
	}
	given := map[string]bool{}
	for _, pair := range kwargs {
		keyword, value := string(pair[0].(starlark.String)), pair[1]
		r := &reader{job: job, field: keyword, archive: e.archive, lines: e.lines}
		switch f := fieldNamed(keyword); {
		case f == nil:
			meant := likelyField(keyword)
			r.fail("no such field%s", didYouMean(meant))
			job.excused = append(job.excused, meant)
		case given[keyword]:
			r.fail("is given twice")
		case value == starlark.None: // So that a template can pass on what it was not given.
		case f.process && kind == cell.JobSpec_ALLOC_SET:
			r.fail("alloc_set() runs nothing itself: set this on the jobs that run in it")
		case f.only != cell.JobSpec_KIND_UNSPECIFIED && f.only != kind:
			r.fail("only %s() has this field", f.only.Word())
		default:
			f.read(r, job.spec, value)
		}
		given[keyword] = true
	}
	return nil
}

type packing struct {
	archive *Archive
	err     error
}

// archive packs a path once, however many jobs name it.
func (e *evaluator) archive(name string) (*Archive, error) {
	path := resolve(filepath.Dir(e.name), name)
	result, done := e.packed[path]
	if !done {
		e.watchdog.packing.Store(true)
		defer e.watchdog.packing.Store(false)
		if result.archive, result.err = Pack(path); result.err == nil {
			e.archives[result.archive.Digest] = result.archive
		}
		e.packed[path] = result
	}
	return result.archive, result.err
}

func (e *evaluator) defaults(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	stack := e.here()
	if len(args) > 0 {
		e.fail(stack.place(), `defaults: every value needs its keyword, as in defaults(cell = "prod")`)
	}
	settings := map[string]*string{"cell": &e.cell, "owner": &e.owner}
	for _, pair := range kwargs {
		keyword := string(pair[0].(starlark.String))
		at, setting := e.locate(stack, keyword, ""), settings[keyword]
		value, isString := starlark.AsString(pair[1])
		switch err := cell.CheckLabel(value); {
		case setting == nil:
			e.fail(at, "defaults: takes cell and owner, not %s%s", keyword, suggest(keyword, sortedKeys(settings)))
		case pair[1] == starlark.None:
		case !isString:
			e.fail(at, "defaults: %s: expected a string, not %s", keyword, describe(pair[1]))
		case err != nil:
			e.fail(at, "defaults: %s: %v", keyword, err)
		case *setting != "" && *setting != value:
			e.fail(at, "defaults: %s is already %q", keyword, *setting)
		default:
			*setting = value
		}
	}
	return starlark.None, nil
}

func (e *evaluator) variable(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	var key string
	var fallback starlark.Value
	if err := starlark.UnpackArgs("var", args, kwargs, "key", &key, "default?", &fallback); err != nil {
		return nil, err
	}
	e.varsRead[key] = true
	text, given := e.options.Vars[key]
	if !given && fallback != nil {
		return fallback, nil
	}
	if !given {
		e.missingVars = append(e.missingVars, Problem{Place: e.here().place(), Message: fmt.Sprintf("var(%q) has no value: pass --var %s=VALUE", key, key)})
		return starlark.String("1"), nil // What most uses of a value can go on with.
	}
	// The rest of the file was written for the default's type. Above all, "false" must not be true.
	switch fallback.(type) {
	case starlark.Bool:
		truth, err := strconv.ParseBool(text)
		if err != nil {
			return nil, fmt.Errorf("--var %s must be true or false, not %q", key, text)
		}
		return starlark.Bool(truth), nil
	case starlark.Int:
		if number, err := strconv.Atoi(text); err == nil && strconv.Itoa(number) == text {
			return starlark.MakeInt(number), nil
		}
	}
	return starlark.String(text), nil
}

func (e *evaluator) read(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	var name string
	if err := starlark.UnpackArgs("read", args, kwargs, "path", &name); err != nil {
		return nil, err
	}
	at := e.here().place()
	path := resolve(filepath.Dir(at.File), name)
	text, err := plaintext.ReadFile(path, cell.MaxSpecSize)
	if err != nil {
		e.fail(at, "cannot read %s: %v", path, cause(err))
		text = "unread" // Not empty, which would be a second problem in a command.
	}
	return starlark.String(text), nil
}

func port(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	var name string
	if err := starlark.UnpackArgs("port", args, kwargs, "name", &name); err != nil {
		return nil, err
	}
	if err := cell.CheckLabel(name); err != nil {
		return nil, fmt.Errorf("port: %w", err)
	}
	return starlark.String(cell.Placeholder(cell.PortVariable(name))), nil
}

func index(args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
	return starlark.String(cell.Placeholder(cell.IndexVariable)), starlark.UnpackArgs("index", args, kwargs)
}
