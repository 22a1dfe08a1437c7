package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// A placement is resized by giving it the job's current version. Until its borglet confirms that, it takes the larger of
// the two sizes in each dimension: room is promised before the task grows, and is not given away before it has shrunk.

// Resizable reports whether an outdated placement differs from the job's current version only in CPU and memory.
func (c *Cell) Resizable(p *cell.Placement) bool {
	spec, own := c.jobs[p.JobId].Spec, c.VersionOf(p).Spec
	return p.Serving() && !p.Restart && p.Leaving == nil && spec.Resources.Amount() != own.Resources.Amount() && spec.ForTask(p.Index).ResizesInPlace(own.ForTask(p.Index))
}

// Resized reports whether a placement has been resized by the job's latest rollout, or is being.
func (j *Job) Resized(p *cell.Placement) bool {
	return j.Rollout.GetKind() != cell.Rollout_RESTART && p.Version >= j.RunnableVersion && (p.ResizedFrom != nil || p.Progress.GetResizedTo() == p.Version)
}

// ResizeInPlace gives a Resizable placement the current version if its machine, or its alloc, has the room or can
// make it by evicting lower priorities. It reports whether it did.
func (tx *Tx) ResizeInPlace(p *cell.Placement) bool {
	job, m := tx.jobs[p.JobId], tx.machines[p.Machine]
	victims, fits := tx.roomToGrow(job, m, p)
	if !fits {
		return false
	}
	for _, victim := range victims {
		taker := cell.TaskName(job.Name, p.Index)
		tx.evict(m.Placements[victim.Id], cell.Stop{Cause: cell.CauseResize, By: taker, Reason: fmt.Sprintf("evicted so that %s, of priority %d, can grow", taker, job.Class.Priority)})
	}
	resized := proto.CloneOf(p)
	resized.Version, resized.ResizedFrom, resized.Progress.ResizedTo = job.Version, tx.Occupant(p).Demand.Resources(), 0
	resized.VersionIncarnation = tx.VersionOf(resized).Incarnation
	tx.put(placementRecord(resized))
	tx.dropUnusedVersion(job, p.Version)
	return true
}

// roomToGrow returns the fewest victims, of the lowest priorities, that leave room for p at its job's size.
func (tx *Tx) roomToGrow(job *Job, m *Machine, p *cell.Placement) (victims []Occupant, fits bool) {
	// Only what grows has to fit, so a task may shrink on a machine that is overdrawn.
	growth := &Class{Owner: job.Class.Owner, Priority: job.Class.Priority}
	held := tx.Occupant(p).Demand
	for d, need := range job.Class.Demand {
		if need > held[d] {
			growth.Demand[d] = need
		}
	}
	switch {
	case m.outOfTouch():
		return nil, false
	case growth.Demand == cell.Amount{}:
		return nil, true
	case p.AllocId != 0:
		return nil, growth.Demand.FitsIn(tx.SpaceOf(m.Placements[p.AllocId]).Capacity.Minus(m.Inside(p.AllocId).Amount).Plus(held))
	}
	others := slices.DeleteFunc(tx.Occupants(m), func(o Occupant) bool { return o.Id == p.Id })
	trial := NewTrial(growth, m, others)
	candidates := slices.DeleteFunc(others, func(o Occupant) bool {
		return !m.KnowsItsRoom() || !cell.Evicts(growth.Priority, o.Priority()) || tx.Spares(o, job.Class)
	})
	if trial.Remove(candidates...); !trial.Fits(tx.Now()) {
		return nil, false
	}
	// The highest priority is spared first, and of equals the oldest.
	slices.SortStableFunc(candidates, func(a, b Occupant) int { return cmp.Compare(b.Priority(), a.Priority()) })
	return trial.Needed(candidates, tx.Now()), true
}

// confirmResize takes a new record of a placement, before it is stored.
func (tx *Tx) confirmResize(job *Job, p *cell.Placement) {
	if p.ResizedFrom == nil || p.Progress.ResizedTo != p.Version {
		return
	}
	before, after := p.ResizedFrom.Amount(), tx.VersionOf(p).Spec.Resources.Amount()
	p.ResizedFrom = nil
	tx.log(&cell.Event{Kind: "resized", Job: job.Name, Index: &p.Index, Machine: p.Machine, Message: fmt.Sprintf("from %s to %s, with no restart", before, after)})
}

// resizableNow counts the outdated placements that would be resized in place if all were at once.
func (tx *Tx) resizableNow(job *Job) (tasks int) {
	defer tx.rollbackTo(tx.savepoint())
	for _, p := range job.PlacementsByIndex() {
		if job.Outdated(p) && tx.Resizable(p) && tx.ResizeInPlace(p) {
			tasks++
		}
	}
	return tasks
}

// sizedFor returns the version as a placement of it counts.
func (v *version) sizedFor(p *cell.Placement) *version {
	if p.ResizedFrom == nil {
		return v
	}
	larger := *v
	larger.demand = v.demand.Max(p.ResizedFrom.Amount())
	return &larger
}
