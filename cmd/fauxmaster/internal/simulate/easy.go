package simulate

import (
	"slices"
	"time"

	"borgcell/borgmaster/simulation"
	"borgcell/state"
)

// EASY is first come, first served, where a later job may pass if it does not delay the first that waits.
// It is only for gangs with time limits, of tasks that each take a whole machine.
func EASY(live *state.Cell, _ uint64) []simulation.Planner {
	return []simulation.Planner{&easy{newBacklog(live)}}
}

type easy struct{ backlog }

func (e *easy) Plan(now time.Time) (proposal state.Proposal) {
	waiting := e.waiting()
	if len(waiting) == 0 {
		return proposal
	}
	// ends is when each busy machine is sure to be free.
	var ends []time.Duration
	var free []*state.Machine
	for m := range e.cell.Machines() {
		if len(m.Placements) == 0 {
			free = append(free, m)
		}
		for _, p := range m.Placements {
			ends = append(ends, time.UnixMilli(p.PlacedMs).Add(e.cell.VersionOf(p).Spec.TimeLimit.AsDuration()).Sub(now))
		}
	}
	// The first job that waits can start after shadow, and will then leave some machines spare.
	var shadow time.Duration
	blocked, spare := false, 0
	for _, job := range waiting {
		width, limit := int(job.Replicas), job.Spec.TimeLimit.AsDuration()
		if width > len(free) && !blocked && width <= e.cell.MachineCount() {
			slices.Sort(ends)
			blocked, shadow = true, ends[width-len(free)-1]
			ended, _ := slices.BinarySearch(ends, shadow+1)
			spare = len(free) + ended - width
		}
		delays := blocked && limit > shadow
		if width > len(free) || delays && width > spare {
			continue
		} else if delays {
			spare -= width
		}
		for index, m := range free[:width] {
			proposal.Claims = append(proposal.Claims, state.Claim{JobID: job.Id, Version: job.Version, Index: uint32(index), Machine: m.Name})
			ends = append(ends, limit)
		}
		free = free[width:]
	}
	return proposal
}
