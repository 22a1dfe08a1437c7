package outside

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"borgcell/schedulers/protocol"
	"borgcell/state"
)

// roundClaims is about the most that one round asks for. Later tasks are planned on a newer cell.
const roundClaims = 512

// Round is one turn at planning. Each Place shows in Cell at once, so that later choices allow for it. The cell has the last word.
type Round struct {
	// Cell is for reading, and only until plan returns. Its specs say nothing of what tasks run.
	Cell *state.Cell

	scheduler string
	tx        *state.Tx
	jobs      []*state.Job
	claims    []*protocol.Claim
	// cursor is the slot after which the next search begins.
	cursor *int
	// barren holds the classes that no machine has room for.
	barren map[*state.Class]bool
}

// planRound leaves the cell as it was.
func planRound(c *state.Cell, scheduler string, now time.Time, cursor *int, plan func(*Round)) []*protocol.Claim {
	jobs := slices.DeleteFunc(c.JobsOfScheduler(scheduler), func(job *state.Job) bool { return !job.Placeable() })
	if len(jobs) == 0 || c.Paused() {
		return nil
	}
	slices.SortStableFunc(jobs, func(a, b *state.Job) int {
		return cmp.Or(cmp.Compare(b.Class.Priority, a.Class.Priority), cmp.Compare(c.Share(a.Class), c.Share(b.Class)), cmp.Compare(a.SubmittedMs, b.SubmittedMs))
	})
	r := &Round{Cell: c, scheduler: scheduler, tx: c.Begin(now), jobs: jobs, cursor: cursor, barren: map[*state.Class]bool{}}
	defer r.tx.Rollback()
	plan(r)
	return r.claims
}

// Jobs yields the scheduler's jobs that have tasks to place: by priority, then by their owners' shares, then
// by age. What is planned for a gang is undone unless all of it has been placed when the loop moves on.
func (r *Round) Jobs() iter.Seq[*state.Job] {
	return func(yield func(*state.Job) bool) {
		for _, job := range r.jobs {
			before, more := len(r.claims), true
			if before >= roundClaims || job.Spec.Gang && before+int(job.Pending()) > protocol.MaxClaims {
				return
			}
			if !r.tx.Try(func() bool {
				more = yield(job)
				return !job.Spec.Gang || job.Pending() == 0
			}) {
				r.claims = r.claims[:before]
				clear(r.barren)
			}
			if !more {
				return
			}
		}
	}
}

// Pending yields the indexes of a job's tasks that wait, until the round is full.
func (r *Round) Pending(job *state.Job) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for index, ok := job.NextPending(0); ok && (job.Spec.Gang || len(r.claims) < roundClaims) && yield(index); {
			index, ok = job.NextPending(index + 1)
		}
	}
}

// Candidates returns up to limit machines that would take a task without evicting anything, and none only if there is none.
// A search goes on where the last one stopped, which spreads services, or from the machine that has just been given a batch
// task, which packs those. Machines on which the task has failed to start are a last resort.
func (r *Round) Candidates(job *state.Job, index uint32, limit int) (found []*state.Machine) {
	anchor, machines, now := r.Cell.AnchorOf(job, index), r.Cell.Slots(), r.tx.Now()
	switch {
	case anchor.Trouble != nil || r.barren[job.Class]:
		return nil
	case anchor.Machine != nil:
		machines = []*state.Machine{anchor.Machine}
	}
	var avoided []*state.Machine
	avoid, room := job.Task(index).GetPast().GetAvoid(), anchor.Machine != nil
	for left := len(machines); left > 0 && len(found) < max(limit, 1); left-- {
		*r.cursor = (*r.cursor + 1) % len(machines)
		m := machines[*r.cursor]
		if m == nil || state.CheckClass(job.Class, m, now).Cause != state.Fits {
			continue
		}
		switch room = true; {
		case job.AtLimitOn(m):
		case slices.Contains(avoid, m.Name):
			avoided = append(avoided, m)
		default:
			found = append(found, m)
		}
	}
	if r.barren[job.Class] = !room; found == nil {
		return avoided
	}
	return found
}

// Place claims a machine for a task, unless the scheduler's own copy of the cell refuses that. Victims are
// placements there that may be evicted, those most worth sparing first. Only as many are as it takes.
func (r *Round) Place(job *state.Job, index uint32, m *state.Machine, victims ...uint64) bool {
	claim := &protocol.Claim{Job: job.Name, Version: job.Version, Index: index, Machine: m.Name, Victims: victims}
	translated, refusal := protocol.Translate(r.tx, r.scheduler, claim)
	if refusal != nil || !r.tx.Place(translated) {
		return false
	}
	if r.Insist(claim); job.IsBatch() {
		*r.cursor = m.Slot - 1
	}
	return true
}

// Insist sends a claim with no look at the copy, and without it showing there.
func (r *Round) Insist(claim *protocol.Claim) { r.claims = append(r.claims, claim) }
