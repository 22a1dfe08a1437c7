package state

import (
	"cmp"
	"maps"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/allocs"
	"borgcell/cell"
)

// AllocSet returns the set that a job runs in, or nil if that is not up.
func (c *Cell) AllocSet(job *cell.JobSpec) *Job {
	if set := c.jobsByName[allocs.SetName(job)]; set != nil && set.Active() && set.Spec.Kind == cell.JobSpec_ALLOC_SET {
		return set
	}
	return nil
}

// SpaceOf returns the room inside a placed alloc.
func (c *Cell) SpaceOf(alloc *cell.Placement) cell.Space {
	return allocs.Space(alloc, c.Occupant(alloc).Demand)
}

// CheckAlloc is Check for a task that runs in an alloc. It also returns the alloc, unless the cause is NoAlloc.
func (c *Cell) CheckAlloc(job *Job, index uint32) (alloc *cell.Placement, first Refusal) {
	if set := c.AllocSet(job.Spec); set != nil {
		if bound, ok := allocs.Bind(index, set.Replicas); ok {
			alloc = cmp.Or(set.placements[bound], set.Placement(bound))
		}
	}
	if alloc == nil || alloc.Stopping() {
		return nil, Refusal{Cause: NoAlloc}
	}
	m, space := c.machines[alloc.Machine], c.SpaceOf(alloc)
	if m.outOfTouch() {
		return alloc, Refusal{Cause: Unreachable}
	}
	if job.Class.Container && !m.runsImage(job.Class, first.keep) {
		return alloc, first
	}
	if m.Drain != nil && job.IsBatch() { // It would hold the alloc up. A service's task just follows it later.
		return alloc, Refusal{Cause: Draining}
	}
	if d, short := space.Shortage(m.Inside(alloc.Id), job.Class.Demand); short {
		return alloc, Refusal{Cause: NoRoom, Dimension: d}
	}
	m.portShortages(job.Class, first.keep)
	return alloc, first
}

// TasksInside returns the placements in one of the machine's allocs, oldest first.
func (m *Machine) TasksInside(allocID uint64) []*cell.Placement {
	var inside []*cell.Placement
	if m.allocs[allocID] != nil {
		for _, p := range sortedValues(m.Placements) {
			if p.AllocId == allocID {
				inside = append(inside, p)
			}
		}
	}
	return inside
}

func (tx *Tx) stopInside(alloc *cell.Placement, why cell.Stop) {
	for _, p := range tx.machines[alloc.Machine].TasksInside(alloc.Id) {
		tx.stop(p, why, alloc.Evicted)
	}
}

// tasksInside counts what runs in a set's allocs.
func (c *Cell) tasksInside(set *Job) (tasks uint32) {
	if set.Spec.Kind != cell.JobSpec_ALLOC_SET {
		return 0
	}
	for alloc := range set.Placements() {
		for _, p := range c.machines[alloc.Machine].TasksInside(alloc.Id) {
			tasks += uint32(count(!p.Stopping()))
		}
	}
	return tasks
}

// rebind follows a change in a set's size. It moves each service's task that now belongs in
// another alloc, so that equal indexes stay together. Batch tasks finish where they are.
func (tx *Tx) rebind(set *Job, replicas uint32) {
	if set.Spec.Kind != cell.JobSpec_ALLOC_SET {
		return
	}
	for _, alloc := range set.PlacementsByIndex() {
		for _, p := range tx.machines[alloc.Machine].TasksInside(alloc.Id) {
			if bound, _ := allocs.Bind(p.Index, replicas); bound != alloc.Index && !tx.Occupant(p).EndsByItself() {
				tx.StopPlacement(p, cell.Stop{Cause: cell.CauseAlloc, Reason: "it moves to " + cell.TaskName(set.Name, bound)})
			}
		}
	}
}

// checkAllocs runs after the whole file is in, so that a job may come before its set.
// A set in the file must also suit the jobs that other files run in it.
func (c *Cell) checkAllocs(specs []*cell.JobSpec) error {
	inside := jobSet{}
	for _, spec := range specs {
		if job := c.jobsByName[spec.JobName()]; spec.Alloc != "" && job.Active() {
			inside[job] = struct{}{}
		} else if spec.Kind == cell.JobSpec_ALLOC_SET {
			maps.Copy(inside, c.byAllocSet[job.Name])
		}
	}
	for _, job := range inside.sorted() {
		var setSpec *cell.JobSpec
		if set := c.AllocSet(job.Spec); set != nil {
			setSpec = set.Spec
		}
		if err := allocs.Admit(job.Spec, setSpec); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
	}
	return nil
}
