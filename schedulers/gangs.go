package schedulers

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// Room that is held for a job stays held until the job starts. But among gangs with time limits, enough is known to do
// better than first come, first served. So from time to time their holds are given up and dealt out again, in one proposal.
// Nothing but such a gang ever gets at the room meanwhile.

func isTimedGang(job *state.Job) bool { return job.Spec.Gang && job.Class.Runtime > 0 }

func (s *Scheduler) nextReordering() (due time.Time, needed bool) {
	return s.reordered.Add(reviewInterval), s.disordered && len(s.queues.timedGangs) > 0
}

func (qs *queues) onlyTimedGangsAwake() bool {
	for q := range qs.awake {
		if _, timed := qs.timedGangs[q]; !timed {
			return false
		}
	}
	return true
}

// reorderGangs lets the gangs with time limits pass each other, up to the first that has waited as long as it may run.
// That has room held, and the shortest of the rest fill the gaps before it. Those that still wait then have room held too.
func (r *round) reorderGangs() {
	r.reordered, r.disordered, r.formerHolds = r.now, false, map[*state.Job][]*cell.Hold{}
	for q := range r.queues.timedGangs {
		q.behindHolds = false
		if holds := q.only().Holds(); len(holds) > 0 {
			r.formerHolds[q.only()] = holds
			r.release(holds[0])
		}
	}
	holdFor := func(turn *turn) bool {
		clear(r.holdSearches) // No later round could make up for a hold that this one lost.
		return r.holdRoom(turn)
	}
	var waiting []*turn
	order, backfilling := newFairOrder(r.cell, r.now, r.queues.timedGangs), false
	for turn := order.first(); turn != nil; turn = order.first() {
		if r.takeTurn(turn) {
			r.queues.rouse(turn.queue) // In case the claims are refused.
			order.dropFirst()
			continue
		}
		if order.dropFirst(); !turn.queue.asleep || r.formerHolds[turn.job] != nil {
			r.queues.sleep(turn.queue, r.now)
		}
		if !backfilling && waited(turn.job, r.now) >= min(turn.job.Class.Runtime, overdueAfter) && holdFor(turn) {
			backfilling = true
			order.shortestFirst()
		} else {
			waiting = append(waiting, turn)
		}
	}
	for _, turn := range waiting {
		holdFor(turn)
	}
	if len(r.proposal.Claims) == 0 && r.holdsAreAsBefore() {
		r.proposal = state.Proposal{}
	}
}

func (r *round) holdsAreAsBefore() bool {
	for job, former := range r.formerHolds {
		if !slices.EqualFunc(former, job.Holds(), func(a, b *cell.Hold) bool {
			return a.Machine == b.Machine && a.Tasks == b.Tasks && a.ReadyByMs == b.ReadyByMs
		}) {
			return false
		}
	}
	return !slices.ContainsFunc(r.proposal.Holds, func(hold *cell.Hold) bool { return r.formerHolds[r.cell.Job(hold.JobId)] == nil })
}

// formerFirst yields every machine: those that were held for the job, so that a hold moves only for the better, and then the rest at random.
func (r *round) formerFirst(job *state.Job) iter.Seq[*state.Machine] {
	return func(yield func(*state.Machine) bool) {
		former := map[*state.Machine]bool{}
		for _, hold := range r.formerHolds[job] {
			m := r.cell.Machine(hold.Machine)
			if former[m] = true; !yield(m) {
				return
			}
		}
		tour := newTour(r.cell.Slots(), r.random)
		for m := tour.next(); m != nil && (former[m] || yield(m)); {
			m = tour.next()
		}
	}
}

// justInTime takes prospects that are in order of their waits. If it is certain when enough of them
// will be ready, it returns those that are ready by then, the latest first. That leaves the others free for longer work.
func justInTime(prospects []*prospect, wanted uint32) []*prospect {
	count := 0
	for tasks := uint32(0); count < len(prospects) && (tasks < wanted || prospects[count].wait == prospects[count-1].wait); count++ {
		if tasks += prospects[count].tasks; prospects[count].readyBy.IsZero() {
			return prospects
		}
	}
	slices.SortStableFunc(prospects[:count], func(a, b *prospect) int { return cmp.Compare(b.wait, a.wait) })
	return prospects[:count]
}

// sumsAllow spares most gangs that cannot start the placing and taking back of their tasks.
func (r *round) sumsAllow(gang *state.Job) bool {
	class, wanted := gang.Class, int64(gang.Replicas)
	for _, m := range r.open {
		if m == nil || !m.HasRoomFor(class) {
			continue
		}
		tasks, free := wanted, m.FreeFor(class)
		for d, need := range class.Demand {
			if need > 0 {
				tasks = min(tasks, free[d]/need)
			}
		}
		if wanted -= tasks; wanted == 0 {
			return true
		}
	}
	return false
}
