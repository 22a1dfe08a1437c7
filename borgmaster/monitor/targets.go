package monitor

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"

	"borgcell/cell"
	"borgcell/state"
)

// Selection says which tasks are targets: those with a port of that name, and if Owner is set only theirs.
type Selection struct{ Port, Owner string }

// target is an item of Prometheus's HTTP service discovery.
type target struct {
	Addresses []string          `json:"targets"`
	Labels    map[string]string `json:"labels"`
}

// running holds only records, which outlast the lock.
type running struct {
	*cell.Placement
	spec    *cell.JobSpec
	machine *cell.Machine
}

// WriteTargets lists the running tasks, healthy or not. Commits wait for one job at a time, and not for w.
func WriteTargets(w io.Writer, view *state.View, wanted Selection) error {
	var cellName string
	var jobs []*cell.Job
	view.Read(func(c *state.Cell) {
		cellName = c.Meta().GetName()
		for job := range c.Jobs() {
			if job.Placed.Running > 0 && wanted.portOf(job.Spec) >= 0 {
				jobs = append(jobs, job.Job)
			}
		}
	})
	slices.SortFunc(jobs, func(a, b *cell.Job) int { return cmp.Compare(a.Name, b.Name) })
	out, separator := bufio.NewWriter(w), ""
	_ = out.WriteByte('[') // The writer keeps its first error.
	encoder := json.NewEncoder(out)
	for _, job := range jobs {
		for _, task := range runningTasks(view, job.Id) {
			if port := wanted.portOf(task.spec); port >= 0 { // An older version may lack it.
				_, _ = out.WriteString(separator)
				if err := encoder.Encode(task.target(cellName, task.Ports[port])); err != nil {
					return err
				}
				separator = ","
			}
		}
	}
	_, _ = out.WriteString("]\n")
	return out.Flush()
}

// portOf returns the place of the port among the spec's, or -1 if the spec is not selected.
func (s Selection) portOf(spec *cell.JobSpec) int {
	if s.Owner != "" && s.Owner != spec.Owner || spec.Kind == cell.JobSpec_ALLOC_SET {
		return -1
	}
	return slices.IndexFunc(spec.Ports, func(port *cell.Port) bool { return port.Name == s.Port })
}

func runningTasks(view *state.View, jobID uint64) (tasks []running) {
	view.Read(func(c *state.Cell) {
		if job := c.Job(jobID); job != nil {
			for p := range job.Placements() {
				if p.Progress.GetPhase() == cell.Progress_RUNNING && !p.Stopping() && !p.Lost {
					tasks = append(tasks, running{p, c.VersionOf(p).Spec, c.Machine(p.Machine).Machine})
				}
			}
		}
	})
	slices.SortFunc(tasks, func(a, b running) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Id, b.Id)) })
	return tasks
}

func (r running) target(cellName string, port uint32) target {
	host, _, _ := net.SplitHostPort(r.machine.Address) // It was checked at enrolment.
	labels := map[string]string{
		"cell": cellName, "job": r.spec.JobName(), "owner": r.spec.Owner, "task": cell.TaskName(r.spec.JobName(), r.Index), "machine": r.Machine,
		"__meta_borg_band": cell.BandOf(r.spec.GetPriority()).String(), "__meta_borg_version": strconv.Itoa(int(r.Version)),
	}
	addPrefixed(labels, "__meta_borg_label_", r.spec.Labels)
	addPrefixed(labels, "__meta_borg_attr_", r.machine.Info.GetAttrs())
	return target{[]string{(&cell.Endpoint{Host: host}).Address(port)}, labels}
}

// One bad name would have Prometheus refuse the whole list.
var notInALabelName = regexp.MustCompile(`\W`)

func addPrefixed(labels map[string]string, prefix string, from map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(from)) { // So that of two that come out alike, the same always wins.
		labels[prefix+notInALabelName.ReplaceAllString(key, "_")] = from[key]
	}
}
