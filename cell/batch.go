package cell

import (
	"fmt"
	"slices"
	"strings"
)

// Limits on arrays and their outputs. Sizes are of archives.
const (
	MaxLinesSize       = 64 * MiB
	MaxTaskOutputsSize = GiB
	MaxJobOutputsSize  = 16 * GiB
	// MaxOwnerOutputsSize bounds what is kept for all of an owner's jobs.
	MaxOwnerOutputsSize = 256 * GiB
	// MaxTasksWithOutputs is lower than MaxReplicas, since each leaves a record and a file on every master.
	MaxTasksWithOutputs = 100_000
)

const (
	// LineVariable is the environment variable that holds a task's line of for_each.
	LineVariable = "BORG_LINE"
	// OutputsRoot is the folder in an archive that stands for a task's own.
	OutputsRoot = "outputs"
	// InputsDir is where in a task's folder its inputs go.
	InputsDir = "inputs"

	maxLineSize = maxArgumentSize - int64(len(LineVariable+"="))
)

// SplitLines returns the lines of a for_each file that are not blank. The text has LF line ends.
func SplitLines(text string) ([]string, error) {
	var lines []string
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		switch number++; {
		case strings.TrimSpace(line) == "":
		case int64(len(line)) > maxLineSize:
			return nil, fmt.Errorf("line %d is over the 128KiB that Linux allows a variable", number)
		case len(lines) == MaxReplicas:
			return nil, fmt.Errorf("it has more than %d lines", MaxReplicas)
		default:
			lines = append(lines, line)
		}
	}
	return lines, nil
}

// Bindings returns what the job waits for, with no versions yet. Taking a job's outputs is waiting for it to succeed.
func (s *JobSpec) Bindings() []*Binding {
	var bindings []*Binding
	add := func(job string, until Dependency_Until) *Binding {
		if !strings.Contains(job, "/") {
			job = s.Owner + "/" + job
		}
		if at := slices.IndexFunc(bindings, func(b *Binding) bool { return b.Job == job && b.Until == until }); at >= 0 {
			return bindings[at]
		}
		bindings = append(bindings, &Binding{Job: job, Until: until})
		return bindings[len(bindings)-1]
	}
	for _, dependency := range s.After[:min(len(s.After), maxDependencies)] {
		add(dependency.GetJob(), dependency.GetUntil())
	}
	for _, input := range s.Inputs[:min(len(s.Inputs), maxDependencies)] {
		add(input.GetJob(), Dependency_SUCCEEDED).Input = true
	}
	return bindings
}

// InOrder returns the named jobs and all that they wait for, each after those that it waits for. If
// there is no such order it returns a cycle, which ends as it begins. specOf may return nil.
func InOrder(names []string, specOf func(name string) *JobSpec) (order, cycle []string) {
	var path []string
	done := map[string]bool{}
	var visit func(name string) bool
	visit = func(name string) (stuck bool) {
		if finished, seen := done[name]; finished {
			return false
		} else if seen {
			cycle = append(path[slices.Index(path, name):], name)
			return true
		}
		done[name], path = false, append(path, name)
		if spec := specOf(name); spec != nil && slices.ContainsFunc(spec.Bindings(), func(b *Binding) bool { return visit(b.Job) }) {
			return true
		}
		done[name], path, order = true, path[:len(path)-1], append(order, name)
		return false
	}
	if slices.ContainsFunc(names, visit) {
		return nil, cycle
	}
	return order, nil
}

// DescribeCycle words what InOrder found.
func DescribeCycle(cycle []string) string {
	names := make([]string, len(cycle))
	for i, name := range cycle {
		names[i] = strings.TrimPrefix(name, "/")
	}
	return "a cycle, in which no job could start: " + names[0] + " waits for " + strings.Join(names[1:], ", which waits for ")
}

// PathFor returns the part of the outputs that a task takes, or "." for all.
func (i *Input) PathFor(index uint32) string {
	if i.Path == "" {
		return "."
	}
	return Expand(i.Path, func(string) string { return fmt.Sprint(index) })
}

// Within reports whether a path is another, or lies below it.
func Within(path, outer string) bool {
	return outer == "." || path == outer || strings.HasPrefix(path, outer+"/")
}

// CheckLocalPath checks the name of a file or folder inside a task's folder.
func CheckLocalPath(path string) error {
	if !isLocalPath(path) {
		return fmt.Errorf(`%s is not a path inside the task's folder: write one such as "out/result.txt", with no "." or ".."`, quote(path))
	}
	return nil
}

// AtOnce returns how many of that many unfinished tasks may be placed together.
func (s *JobSpec) AtOnce(tasks uint32) uint32 {
	if s.MaxParallel == 0 {
		return tasks
	}
	return min(tasks, s.MaxParallel)
}
