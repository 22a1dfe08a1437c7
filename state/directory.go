package state

import (
	"errors"
	"maps"

	"borgcell/allocs"
	"borgcell/cell"
)

// directory finds the active jobs by what their specs name.
type directory struct {
	bySource, byScheduler setsBy[*Job]
	// byInput and byAllocSet are by the full name of the other job.
	byInput, byAllocSet setsBy[*Job]
	autoscaled          jobSet
}

// list enters a job under a spec and a source, or takes it out.
func (d *directory) list(job *Job, spec *cell.JobSpec, source string, keep bool) {
	if source != "" {
		swapNested(&d.bySource, source, job, struct{}{}, keep)
	}
	if spec.Scheduler != "" {
		swapNested(&d.byScheduler, spec.Scheduler, job, struct{}{}, keep)
	}
	for _, input := range spec.Inputs {
		swapNested(&d.byInput, spec.Owner+"/"+input.Job, job, struct{}{}, keep)
	}
	if spec.Alloc != "" {
		swapNested(&d.byAllocSet, allocs.SetName(spec), job, struct{}{}, keep)
	}
	if spec.Autoscale != nil {
		swap(&d.autoscaled, job, struct{}{}, keep)
	}
}

func (c *Cell) verifyDirectory(rebuilt *Cell) error {
	same := func(a, b setsBy[*Job]) bool {
		return maps.EqualFunc(a, b, func(a, b map[*Job]struct{}) bool { return len(a) == len(b) })
	}
	if !same(c.bySource, rebuilt.bySource) || !same(c.byScheduler, rebuilt.byScheduler) || !same(c.byInput, rebuilt.byInput) ||
		!same(c.byAllocSet, rebuilt.byAllocSet) || len(c.autoscaled) != len(rebuilt.autoscaled) {
		return errors.New("the directory of jobs has drifted")
	}
	return nil
}
