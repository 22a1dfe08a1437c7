// Package health finds what is wrong with a cell, and what to run next.
package health

import (
	"cmp"
	"slices"

	"borgcell/borgmaster/usage"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const recentJobs = 10

// Totals counts the cell's machines, jobs and tasks. The frame may be nil.
func Totals(c *state.Cell, frame *usage.Frame) *api.CellHealth {
	totals := &api.CellHealth{
		State: "ok", Machines: map[string]uint32{}, Jobs: map[string]uint32{}, Pools: map[string]uint32{}, Isolation: map[string]uint32{},
	}
	var capacity, allocated, used, reclaimed cell.Amount
	for m := range c.Machines() {
		if m.Info.Pool != "" {
			totals.Pools[m.Info.Pool]++
		}
		totals.Isolation[cmp.Or(m.Info.Isolation, "none")]++
		machineState := views.MachineState(m)
		if totals.Machines[machineState]++; machineState == "up" {
			capacity, allocated = capacity.Plus(m.Capacity), allocated.Plus(m.Used.Amount)
			used, reclaimed = used.Plus(frame.Of(usage.Machine(m.Name)).Used), reclaimed.Plus(m.Reclaimed())
		}
	}
	totals.Capacity, totals.Allocated, totals.Used, totals.Reclaimed = capacity.Resources(), allocated.Resources(), used.Resources(), reclaimed.Resources()

	var tasks views.TaskTotals
	recent := best[*state.Job]{most: recentJobs, compare: func(a, b *state.Job) int {
		return cmp.Or(cmp.Compare(urgency(a), urgency(b)), cmp.Compare(b.SubmittedMs, a.SubmittedMs), cmp.Compare(a.Id, b.Id))
	}}
	for job := range c.Jobs() {
		totals.Jobs[tasks.Add(c, job)]++
		recent.add(job)
	}
	if totals.Tasks = tasks.ByState(); totals.Tasks[views.Queued] == 0 {
		delete(totals.Tasks, views.Queued)
	}
	for _, job := range recent.items {
		totals.RecentJobs = append(totals.RecentJobs, views.Job(c, job))
	}
	return totals
}

// urgency puts live jobs in trouble first, then other live jobs, then those that have ended.
func urgency(job *state.Job) int {
	switch {
	case job.EndedMs != 0:
		return 2
	case job.FirstFailure == nil && job.Placed.Exiting == 0 && job.Pending() == 0:
		return 1
	}
	return 0
}

// best keeps, in order, the first few of many.
type best[T any] struct {
	most    int
	compare func(a, b T) int
	items   []T
}

func (b *best[T]) add(item T) {
	if len(b.items) == b.most {
		if b.compare(item, b.items[b.most-1]) >= 0 {
			return
		}
		b.items = b.items[:b.most-1]
	}
	place, _ := slices.BinarySearchFunc(b.items, item, b.compare)
	b.items = slices.Insert(b.items, place, item)
}
