package state

import (
	"slices"
	"sync"
	"time"

	"borgcell/cell"
)

// A placement that is replaced is marked as Leaving. Its task is pending again while it goes on serving, schedulers place
// the successor as they would any task, and TendReplacements stops it once that is Available. A task has at most one
// placement that is leaving, so the next replacement begins only when the last predecessor has ended.

// roomPatience is how long the schedulers have to place a successor before its predecessor's room is considered.
const roomPatience = time.Second

// Replace has another placement take over from p, and reports whether p is now on its way out. If it is
// not, because the budget is spent or its task has two placements already, ask again later.
//
//   - A placement that is not Serving, or is of a batch job, is stopped at once.
//   - Otherwise the successor comes first. If no machine would take it, p serves on for as long as that lasts.
//   - But p stops first, within max_unavailable, where the successor cannot run beside it: the job is
//     at_most_once, its quota is full, or the only room (or port, or max_per_machine) for it is p's own.
//   - The services inside an alloc are replaced in the same way, once the new alloc is there.
func (tx *Tx) Replace(p *cell.Placement, why cell.Stop) bool {
	return tx.ReplaceAs(p, why.Leaving(cell.Leaving_SURGE), &Allowance{})
}

// Move is Replace for a change that can wait and that nobody may notice. The move is called off if
// the successor lands on p's own machine, which it shuns. And p never stops first: Move fails where it would have to.
func (tx *Tx) Move(p *cell.Placement, why cell.Stop) bool {
	return tx.ReplaceAs(p, why.Leaving(cell.Leaving_MOVE), &Allowance{})
}

// ReplaceAs is Replace in a given way.
func (tx *Tx) ReplaceAs(p *cell.Placement, how *cell.Leaving, allowance *Allowance) bool {
	if p = tx.current(p); p == nil || p.Stopping() {
		return true
	}
	job, patient := tx.jobs[p.JobId], how.Way == cell.Leaving_MOVE
	staying, leaving := job.Pair(p.Index)
	switch {
	case p == leaving && (p.Serving() || staying != nil):
		return true
	case !p.Serving() || job.IsBatch():
		if !patient {
			tx.StopPlacement(p, how.Stop())
		}
		return !patient
	case leaving != nil:
		return false
	case how.Way != cell.Leaving_STOP_FIRST && tx.surge(job, p, how):
		return true
	case patient || !tx.mayStop(p, allowance):
		return false
	}
	tx.stopFirst(job, p, how, allowance)
	return true
}

// stopFirst needs the consent of mayStop.
func (tx *Tx) stopFirst(job *Job, p *cell.Placement, how *cell.Leaving, allowance *Allowance) {
	if allowance.known && tx.matters(p) {
		allowance.spare--
	}
	if !tx.handDown(job, p, how) {
		tx.StopPlacement(p, how.Stop())
	}
}

// surge makes p's task pending beside it, unless the job or its quota forbids that.
func (tx *Tx) surge(job *Job, p *cell.Placement, how *cell.Leaving) bool {
	return !job.Spec.EveryMachine && !job.Spec.AtMostOnce && !tx.VersionOf(p).Spec.AtMostOnce && tx.Try(func() bool {
		charged := charges{}
		charged.note(tx.Cell, job.Spec)
		tx.markLeaving(p, how, how.Way)
		past := pastOf(p)
		if how.Way == cell.Leaving_MOVE {
			past.Avoid = append(slices.Clone(past.Avoid), p.Machine)
		}
		tx.put(taskRecord(&cell.Task{JobId: job.Id, Index: p.Index, Past: past}))
		tx.logStop("replacing", p, how.Stop())
		tx.matchTask(job.Name, p.Index)
		return tx.checkQuota(charged) == nil
	})
}

// SurgeObstacle says why no successor can run beside p, or returns "" if one can where there is room.
func (c *Cell) SurgeObstacle(p *cell.Placement, now time.Time) string {
	spec := c.VersionOf(p).Spec
	if c.jobs[p.JobId].Spec.AtMostOnce || spec.AtMostOnce {
		return "it is at_most_once"
	} else if spec.EveryMachine {
		return "it runs on every machine"
	}
	if key := accountKeyOf(spec); p.AllocId == 0 && c.quotaRefusal(key, c.Account(key).Charged, c.Account(key).Charged.Plus(spec.Resources.Amount()), now.UnixMilli()) != "" {
		return "the " + key.Band.String() + " quota of " + key.Owner + " has no room for a second copy"
	}
	return ""
}

func (tx *Tx) markLeaving(p *cell.Placement, how *cell.Leaving, way cell.Leaving_Way) *cell.Placement {
	return tx.updatePlacement(p, func(p *cell.Placement) {
		p.Leaving = &cell.Leaving{Way: way, Reason: how.Reason, Cause: how.Cause, CausedBy: how.CausedBy, SinceMs: tx.now, Rollout: how.Rollout}
	})
}

// pastOf is the past that a placement leaves to its successor.
func pastOf(p *cell.Placement) *cell.Past {
	return &cell.Past{Attempts: p.Attempt(), Avoid: p.Past.GetAvoid(), Home: p.Past.GetHome()}
}

// handDown stops p and gives its room to its successor in one commit, so that nothing else can take it meanwhile.
// Inside an alloc there is no such race. It does nothing unless the successor would fit there.
func (tx *Tx) handDown(job *Job, p *cell.Placement, how *cell.Leaving) bool {
	if job.Spec.Kind != cell.JobSpec_SERVICE || job.Spec.Alloc != "" || p.AllocId != 0 || len(tx.unknown[job.Name][p.Index]) > 0 {
		return false
	}
	return tx.Try(func() bool {
		tx.StopPlacement(tx.markLeaving(p, how, cell.Leaving_STOP_FIRST), how.Stop())
		if job.tasks[p.Index] == nil {
			tx.put(taskRecord(&cell.Task{JobId: job.Id, Index: p.Index, Past: pastOf(p)}))
		}
		return tx.place(Claim{JobID: job.Id, Version: job.Version, Index: p.Index, Machine: p.Machine, Preempt: true, heir: true}, true)
	})
}

// KeepPlacement calls off the replacement of p, and stops any successor. It reports whether p stays:
// it is too late once p has been told to stop, or tasks have gone into the successor of an alloc.
func (tx *Tx) KeepPlacement(p *cell.Placement) bool {
	if p = tx.current(p); p == nil || p.Stopping() || p.Leaving == nil {
		return p != nil && !p.Stopping()
	}
	job := tx.jobs[p.JobId]
	if successor := job.placements[p.Index]; successor != nil {
		if len(tx.machines[successor.Machine].TasksInside(successor.Id)) > 0 {
			return false
		}
		const reason = "the task that it was to replace stays"
		tx.StopPlacement(successor, cell.Stop{Cause: cell.CauseWithdrawn, Reason: reason})
		tx.markLeaving(successor, &cell.Leaving{Reason: reason, Rollout: p.Leaving.Rollout}, cell.Leaving_WITHDRAWN)
	}
	if task := job.tasks[p.Index]; task != nil {
		tx.remove(taskRecord(task))
	}
	tx.updatePlacement(p, func(p *cell.Placement) { p.Leaving = nil })
	tx.releaseSpareHolds(job)
	return true
}

// reconsiderReplacements follows a new version, which may be at_most_once.
func (tx *Tx) reconsiderReplacements(job *Job) {
	for _, p := range job.Leaving() {
		if job.Spec.AtMostOnce && !tx.KeepPlacement(p) {
			tx.StopPlacement(p, p.Leaving.Stop())
		}
	}
}

// TendReplacements stops each placement whose successor has taken over, or can start only in its room.
func (tx *Tx) TendReplacements() {
	for _, job := range tx.replacing.sorted() {
		if tx.rested(job, &job.tendedMs) {
			tx.tend(job)
		}
	}
}

func (tx *Tx) tend(job *Job) {
	var allowance Allowance
	// This tells schedulers that are merely slow from a cell that is full. Either answer ends the wait, so it is not asked again and again.
	fitsSomewhere := sync.OnceValue(func() bool {
		return slices.ContainsFunc(tx.slots, func(m *Machine) bool { return m != nil && Check(job, m, tx.Now()).Cause == Fits })
	})
	start := tx.Size()
	for _, p := range job.Leaving() {
		if tx.Size() > start { // What was done for an earlier task may have changed this one.
			p = tx.current(p)
		}
		switch successor := job.placements[p.Index]; {
		case p.Stopping():
		case p.Leaving.Way == cell.Leaving_MOVE && successor.GetMachine() == p.Machine && p.Serving() && tx.KeepPlacement(p):
		case tx.Available(successor, tx.Now()):
			tx.handOver(p, successor)
		case p.Leaving.Way == cell.Leaving_MOVE:
			tx.giveUpLateMove(job, p)
		case tx.hasWaitedForRoom(job, p) && tx.mayStop(p, &allowance) && tx.FitsInPlaceOf(p, tx.Now()) && !tx.fitsBeside(job, p.Index, fitsSomewhere):
			tx.stopFirst(job, p, p.Leaving, &allowance)
		}
	}
}

// hasWaitedForRoom reports whether p might stop first after all. It never does for a version that has failed.
func (tx *Tx) hasWaitedForRoom(job *Job, p *cell.Placement) bool {
	return p.Leaving.Way == cell.Leaving_SURGE && job.placements[p.Index] == nil && job.tasks[p.Index].GetNotBeforeMs() == 0 &&
		tx.now-p.Leaving.SinceMs >= roomPatience.Milliseconds() && (job.Rollout.GetState() != cell.Rollout_FAILED || !job.Outdated(p))
}

func (tx *Tx) handOver(p, successor *cell.Placement) {
	if !tx.vacate(p) {
		return
	}
	if tx.StopPlacement(p, p.Leaving.Stop()); p.Leaving.Way == cell.Leaving_MOVE && successor.Past != nil { // Nothing is wrong with the machine that it has left.
		tx.updatePlacement(successor, func(successor *cell.Placement) {
			successor.Past.Avoid = slices.DeleteFunc(successor.Past.Avoid, func(name string) bool { return name == p.Machine })
		})
	}
}

// vacate replaces the services inside an alloc whose successor is there, and reports whether they have all been told to stop.
func (tx *Tx) vacate(alloc *cell.Placement) (vacated bool) {
	vacated = true
	for _, p := range tx.machines[alloc.Machine].TasksInside(alloc.Id) {
		if !tx.Occupant(p).EndsByItself() {
			tx.Replace(p, cell.Stop{Cause: alloc.Leaving.Cause, By: alloc.Leaving.CausedBy, Reason: "its alloc is replaced: " + alloc.Leaving.Reason})
			vacated = vacated && tx.current(p).Stopping()
		} else if tx.machines[alloc.Machine].Drain != nil && !p.Stopping() { // A drain lets batch tasks finish.
			vacated = false
		}
	}
	return vacated
}

// FitsInPlaceOf reports whether a task of the job's current version would have room if p were gone.
func (c *Cell) FitsInPlaceOf(p *cell.Placement, now time.Time) bool {
	job, m := c.jobs[p.JobId], c.machines[p.Machine]
	if !c.AnchorOf(job, p.Index).permits(m) {
		return false
	}
	if job.Spec.Alloc != "" {
		alloc, _ := c.CheckAlloc(job, p.Index)
		if alloc == nil || alloc.Machine != m.Name {
			return false
		}
		others := m.Inside(alloc.Id).Amount
		if alloc.Id == p.AllocId {
			others = others.Minus(c.Occupant(p).Demand)
		}
		return job.Class.Demand.FitsIn(c.SpaceOf(alloc).Capacity.Minus(others))
	}
	if limit := job.Spec.MachineLimit(); !m.Suits(job.Class) || limit > 0 && job.CountOn(m) > limit {
		return false
	}
	// What it may evict counts as gone too.
	others := slices.DeleteFunc(c.Occupants(m), func(o Occupant) bool { return o.Id == p.Id || cell.Evicts(job.Class.Priority, o.Priority()) })
	return NewTrial(job.Class, m, others).Fits(now)
}

// fitsBeside reports whether a pending task could be placed now.
func (tx *Tx) fitsBeside(job *Job, index uint32, fitsSomewhere func() bool) bool {
	if job.Spec.Alloc != "" {
		_, refusal := tx.CheckAlloc(job, index)
		return refusal.Cause == Fits
	}
	if m := tx.AnchorOf(job, index).Machine; m != nil {
		return Check(job, m, tx.Now()).Cause == Fits
	}
	return fitsSomewhere()
}
