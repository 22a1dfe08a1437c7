package cell

import (
	"slices"
	"strings"
)

const (
	maxDependencies = 1000
	maxOutputs      = 64
)

// pipeline checks the fields of arrays and of jobs that wait for others.
func (v *validator) pipeline() {
	s := v.spec
	if s.Kind != JobSpec_BATCH {
		v.forbid("only batch jobs have this", use{"max_parallel", s.MaxParallel > 0}, use{"max_failures", s.MaxFailures != nil},
			use{"for_each", s.ForEach != nil}, use{"outputs", len(s.Outputs) > 0}, use{"inputs", len(s.Inputs) > 0})
	}
	v.forbid("an alloc set runs nothing itself: set this on the jobs that run in it", use{"after", s.Kind == JobSpec_ALLOC_SET && len(s.After) > 0})
	if s.Gang {
		v.forbid("a gang's tasks start and fail all together: leave this out", use{"max_parallel", s.MaxParallel > 0}, use{"max_failures", s.MaxFailures != nil})
	}
	if s.Cron != nil {
		v.forbid("a cron job starts by the clock, and waits for no other job", use{"after", len(s.After) > 0}, use{"inputs", len(s.Inputs) > 0})
	}
	v.after()
	v.inputs()
	v.outputs()
	v.forEach()
}

func (v *validator) awaitedJob(field, text string) (Name, bool) {
	name, err := ParseName(text, v.spec.Owner)
	switch {
	case err != nil:
		v.fail(field, text, "%v", err)
	case name.IsTask:
		v.fail(field, text, "%s is a task: name its job", quote(text))
	case name.JobName() == v.spec.JobName():
		v.fail(field, text, "%s is this job itself, which would wait for ever", quote(text))
	default:
		return name, true
	}
	return name, false
}

func (v *validator) after() {
	if !v.atMost("after", len(v.spec.After), maxDependencies) {
		return
	}
	seen := map[Name]bool{}
	for _, dependency := range v.spec.After {
		text := dependency.GetJob()
		switch name, ok := v.awaitedJob("after", text); {
		case !ok:
		case seen[name]:
			v.fail("after", text, "%s is named twice", quote(text))
		case Dependency_Until_name[int32(dependency.Until)] == "":
			v.fail("after", text, "a job can be waited for until it has succeeded, ended or failed")
		case dependency.Until == Dependency_FAILED && slices.ContainsFunc(v.spec.Inputs, func(i *Input) bool { return i.GetJob() == name.Job }):
			v.fail("after", text, "%s cannot both fail and be an input", quote(text))
		default:
			seen[name] = true
		}
	}
}

func (v *validator) inputs() {
	s := v.spec
	if len(s.Inputs) == 0 || !v.atMost("inputs", len(s.Inputs), maxDependencies) {
		return
	}
	seen := map[string]bool{}
	for _, input := range s.Inputs {
		text := input.GetJob()
		if _, ok := v.awaitedJob("inputs", text); !ok {
			continue
		}
		stray := strings.Contains(strings.ReplaceAll(input.Path, Placeholder(IndexVariable), ""), placeholderMark)
		switch err := CheckLocalPath(input.PathFor(0)); {
		case strings.Contains(text, "/"):
			v.fail("inputs", text, "name a job of this job's own owner, without the owner")
		case seen[text]:
			v.fail("inputs", text, "%s is named twice", quote(text))
		case stray:
			v.fail("inputs", text, "only index() works in a path")
		case input.Path != "" && err != nil:
			v.fail("inputs", text, "%v", err)
		}
		seen[text] = true
	}
	taken := slices.Concat(sortedKeys(s.Files), v.links, s.Outputs)
	for _, pkg := range s.Packages {
		taken = append(taken, pkg.GetName())
	}
	if at := slices.IndexFunc(taken, func(path string) bool { return Within(path, InputsDir) }); at >= 0 {
		v.fail("inputs", "", "they go in the folder %q, which collides with %s", InputsDir, quote(taken[at]))
	}
}

func (v *validator) outputs() {
	s := v.spec
	if len(s.Outputs) == 0 || !v.atMost("outputs", len(s.Outputs), maxOutputs) {
		return
	}
	if tasks := max(s.GetReplicas(), s.ForEach.GetCount()); tasks > MaxTasksWithOutputs {
		v.fail("outputs", "", "%d tasks are over the limit of %d for a job with outputs", tasks, MaxTasksWithOutputs)
	}
	for i, path := range s.Outputs {
		overlaps := func(other string) bool { return Within(path, other) || Within(other, path) }
		switch err := CheckLocalPath(path); {
		case strings.Contains(path, placeholderMark) || strings.Contains(path, "$BORG_") || strings.Contains(path, "${BORG_"):
			v.fail("outputs", "", "nothing is expanded here, and no task needs a name of its own: each has its own folder, and its outputs are kept by its index")
		case err != nil:
			v.fail("outputs", path, "%v", err)
		case strings.Contains(path, "*"):
			v.fail("outputs", path, "%s is a pattern: have the task write into a folder, and name that", quote(path))
		case slices.ContainsFunc(s.Outputs[:i], overlaps):
			v.fail("outputs", path, "%s overlaps another of the outputs", quote(path))
		case slices.ContainsFunc(v.links, overlaps):
			v.fail("outputs", path, "%s overlaps a secret or a volume, which are never collected", quote(path))
		}
	}
}

func (v *validator) forEach() {
	s := v.spec
	if s.ForEach == nil {
		return
	}
	switch count, err := s.ForEach.Count, CheckDigest(s.ForEach.File.GetDigest()); {
	case err != nil:
		v.fail("for_each", "", "%v", err)
	case count == 0 || count > MaxReplicas || s.Gang && count > MaxGangSize:
		v.fail("for_each", "", "%d lines are too few or too many for one job", count)
	case s.Replicas != nil && *s.Replicas != count:
		v.fail("replicas", "", "for_each makes one task for each of its %d lines: leave this out", count)
	}
	shells := []string{s.Shell}
	for _, override := range s.Overrides {
		shells = append(shells, override.GetShell())
	}
	if slices.ContainsFunc(shells, func(shell string) bool { return strings.Contains(shell, Placeholder(LineVariable)) }) {
		v.fail("command", "", `the shell would run what line() holds: write "$%s", or make the command a list`, LineVariable)
	}
}
