package state

import (
	"fmt"
	"slices"
	"time"

	"borgcell/cell"
)

const (
	// moveDeadline is how long a successor has to turn healthy before a move that nobody asked for is called off.
	moveDeadline = 10 * time.Minute
	// repackRest is how long a task that has moved stays put, and a job is left alone after a move that was called off.
	repackRest = 10 * time.Minute
)

// Repack is a scheduler's plan to move healthy tasks, granted whole or not at all. All successors are placed in one
// commit and no predecessor stops before its own is available, so nothing can take the room that the plan counts on.
type Repack struct {
	// Hold is the room that the moves make, or nil if they even out a job's spread.
	Hold  *cell.Hold
	Moves []Move
}

// Move is a placement, and the claim for its successor.
type Move struct {
	From *cell.Placement
	To   Claim
}

// Immobility says why the job's tasks are never moved unasked, or returns "".
func (j *Job) Immobility() string {
	switch spec := j.Spec; {
	case spec.Kind == cell.JobSpec_BATCH:
		return "is a batch job"
	case spec.Kind == cell.JobSpec_ALLOC_SET:
		return "is an alloc set"
	case !j.Active():
		return "is down"
	case spec.Alloc != "":
		return "runs in an alloc"
	case spec.EveryMachine:
		return "runs on every machine"
	case spec.Scheduler != "":
		return "is placed by the scheduler " + spec.Scheduler
	case spec.NoRepack:
		return "has repack = False"
	case spec.Anchored():
		return "has a volume"
	case spec.AtMostOnce:
		return "is at_most_once"
	case j.Replicas < 2:
		return "has only one replica"
	case spec.Health == nil:
		return "has no health check"
	}
	return ""
}

// Unsettled is Immobility, and also says why a job's tasks cannot be moved at present.
func (c *Cell) Unsettled(job *Job, now time.Time) string {
	switch reason := job.Immobility(); {
	case reason != "":
		return reason
	case job.Placed.Outdated > 0 || job.Rollout.GetState() != cell.Rollout_DONE:
		return "is rolling out"
	case len(job.leaving) > 0:
		return "has a task that is being replaced"
	case job.Placed.Serving < int(job.Size()):
		return "has a task that is not healthy"
	case now.UnixMilli() < job.RepackAfterMs:
		return "has lately had a move called off"
	}
	for other := range c.standings.naming[job.Name] {
		if other.Class.Needs(job.Name) {
			return "has tasks of other jobs that must be beside it"
		}
	}
	return ""
}

// Immovable says what about its job keeps a placement from moving unnoticed now, or returns "".
func (c *Cell) Immovable(p *cell.Placement, now time.Time) string {
	if reason := c.Unsettled(c.jobs[p.JobId], now); reason != "" {
		return reason
	}
	return c.Rooted(p, now)
}

// Rooted is the part of Immovable that does not hold for the whole job.
func (c *Cell) Rooted(p *cell.Placement, now time.Time) string {
	switch {
	case !c.Available(p, now):
		return "has a task that has only just turned healthy"
	case p.Moved && now.UnixMilli()-p.PlacedMs < repackRest.Milliseconds():
		return "had a task moved there less than " + cell.FormatDuration(repackRest) + " ago"
	case c.SurgeObstacle(p, now) != "":
		return "has no quota for a second copy"
	}
	return ""
}

// MayRepackFor reports whether tasks may be moved to make room for the job's next.
func (j *Job) MayRepackFor(now time.Time) bool {
	return j.Placeable() && cell.IsProd(j.Class.Priority) && !j.Spec.Gang && j.Spec.Alloc == "" && !j.Spec.Anchored() &&
		j.HeldTasks() < j.Pending() && now.UnixMilli() >= j.RepackAfterMs
}

// Repack grants a plan if all of it holds.
func (tx *Tx) Repack(plan Repack) bool {
	reason := "it moves to even out the job's spread"
	var holder *Job
	if plan.Hold != nil {
		holder = tx.jobs[plan.Hold.JobId]
		if m := tx.machines[plan.Hold.Machine]; holder == nil || m == nil || m.Hold != nil || holder.Version != plan.Hold.Version || !holder.MayRepackFor(tx.Now()) {
			return false
		}
		reason = "it moves to make room for " + holder.Name
	}
	stuck := func(move Move) bool {
		if tx.machines[move.From.Machine] == nil {
			return true
		}
		p := tx.current(move.From)
		return p == nil || move.To.JobID != p.JobId || move.To.Index != p.Index || move.To.Machine == p.Machine || tx.Immovable(p, tx.Now()) != ""
	}
	if len(plan.Moves) == 0 || slices.ContainsFunc(plan.Moves, stuck) {
		return false
	}
	why := cell.Stop{Cause: cell.CauseRepack, Reason: reason}
	if holder != nil {
		why.By = holder.Name
	}
	return tx.Try(func() bool {
		repack := &cell.Repack{DeadlineMs: tx.now + moveDeadline.Milliseconds()}
		for _, move := range plan.Moves {
			if !tx.Move(move.From, why) || !tx.Place(move.To) || tx.jobs[move.To.JobID].placements[move.To.Index] == nil {
				return false
			}
			tx.updatePlacement(tx.jobs[move.To.JobID].placements[move.To.Index], func(p *cell.Placement) { p.Moved = true })
			repack.PlacementIds = append(repack.PlacementIds, move.From.Id)
		}
		if holder == nil {
			return true
		}
		m := tx.machines[plan.Hold.Machine]
		tx.put(holdRecord(&cell.Hold{Machine: m.Name, JobId: holder.Id, Version: holder.Version, Tasks: 1, SinceMs: tx.now, Repack: repack}))
		tx.log(&cell.Event{Kind: "repacking", Job: holder.Name, Machine: m.Name, Message: fmt.Sprintf("moving %s to make room", cell.Count(len(plan.Moves), "task"))})
		return tx.willClear(m)
	})
}

// willClear reports whether the holder of a repacked machine will fit there once all has gone that is on its way.
func (c *Cell) willClear(m *Machine) bool {
	class := m.Holder.Class
	staying := slices.DeleteFunc(c.Outlasting(class, m), func(o Occupant) bool { return o.Leaving != nil })
	return m.Suits(class) && !m.Holder.AtLimitOn(m) && NewTrial(class, m, staying).Room(1) == 1
}

// giveUpLateMove is for a move whose successor is not available.
func (tx *Tx) giveUpLateMove(job *Job, p *cell.Placement) {
	if tx.now-p.Leaving.SinceMs >= moveDeadline.Milliseconds() && tx.KeepPlacement(p) {
		tx.rest(job, "task %d stays on %s: its replacement did not turn healthy within %s", p.Index, p.Machine, cell.FormatDuration(moveDeadline))
	}
}

// TendRepacks calls off those whose room will not come free.
func (tx *Tx) TendRepacks() {
	for _, hold := range sortedValues(tx.repacks) {
		m := tx.machines[hold.Machine]
		if m.Hold != hold {
			continue
		}
		holder, stops := m.Holder, func(id uint64) bool { return m.Placements[id].Stopping() }
		overdue := tx.now >= hold.Repack.DeadlineMs && !slices.ContainsFunc(hold.Repack.PlacementIds, stops) // A grace may be longer.
		if !overdue && tx.willClear(m) {
			continue
		}
		tx.Release(hold)
		for _, id := range hold.Repack.PlacementIds {
			if p := m.Placements[id]; p != nil && m.Drain == nil && !m.Unreachable {
				tx.KeepPlacement(p)
			}
		}
		tx.rest(holder, "making room on %s is called off, since that would not come free", m.Name)
	}
}

func (tx *Tx) rest(job *Job, format string, args ...any) {
	tx.updateJob(job, func(record *cell.Job) { record.RepackAfterMs = tx.now + repackRest.Milliseconds() })
	tx.logJob("repack", job, format, args...)
}
