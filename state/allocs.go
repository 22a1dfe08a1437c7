package state

import (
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
	return allocs.Space(alloc, c.occupant(alloc).Demand)
}

// CheckAlloc is Check for a task that runs in an alloc. It also returns the alloc, unless the cause is NoAlloc.
func (c *Cell) CheckAlloc(job *Job, index uint32) (alloc *cell.Placement, first Refusal) {
	if set := c.AllocSet(job.Spec); set != nil {
		if bound, ok := allocs.Bind(index, set.Replicas); ok {
			alloc = set.placements[bound]
		}
	}
	if alloc == nil || alloc.Stopping() {
		return nil, Refusal{Cause: NoAlloc}
	}
	m, space := c.machines[alloc.Machine], c.SpaceOf(alloc)
	if m.Unreachable {
		return alloc, Refusal{Cause: Unreachable}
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

func (tx *Tx) stopInside(alloc *cell.Placement, reason string) {
	for _, p := range tx.machines[alloc.Machine].TasksInside(alloc.Id) {
		tx.stop(p, reason, alloc.Evicted)
	}
}

// checkAllocs runs after the whole file is in, so that a job may come before its set.
func (c *Cell) checkAllocs(specs []*cell.JobSpec) error {
	for _, spec := range specs {
		if spec.Alloc == "" || !c.jobsByName[spec.JobName()].Active() {
			continue
		}
		var setSpec *cell.JobSpec
		if set := c.AllocSet(spec); set != nil {
			setSpec = set.Spec
		}
		if err := allocs.Admit(spec, setSpec); err != nil {
			return status.Error(codes.InvalidArgument, err.Error())
		}
	}
	return nil
}
