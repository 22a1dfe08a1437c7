package schedulers

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// A production task may not evict production, so it can fit nowhere in a cell that has room for it many times
// over, in pieces. Room is then made on one machine, by moving tasks that nobody will miss meanwhile.

const (
	// A review looks for room for this many classes, each on a sample of machines, and tries this many plans. Later reviews go on.
	repackSearches = 4
	repackSample   = 256
	repackAttempts = 16
	// maxMoves bounds the tasks that one plan moves, and that one review moves for their spread.
	maxMoves = 64
)

// repacker is what a scheduler keeps between reviews. None of it decides whether a move is allowed.
type repacker struct {
	// mobile holds the jobs whose tasks may be moved at times. While there is none, nothing here costs anything.
	mobile map[uint64]*state.Job
	// due is the next review, or zero if none is needed.
	due time.Time
	evener
}

func (rp *repacker) noteJob(job *state.Job) {
	if job.Immobility() != "" {
		delete(rp.mobile, job.Id)
		return
	}
	rp.mobile[job.Id] = job
	rp.doubt(job)
}

// reviewRepacks comes last in a round, as its plans do in the commit.
func (s *Scheduler) reviewRepacks(tx *state.Tx) (plans []state.Repack) {
	rp, now := &s.repacker, tx.Now()
	if rp.timeArrivals(now); len(rp.mobile) == 0 || len(s.queues.asleep) == 0 && !rp.anyDoubt() {
		rp.due = time.Time{}
		return nil
	}
	due := !rp.due.IsZero() && !now.Before(rp.due)
	if due || rp.due.IsZero() {
		rp.due = now.Add(reviewInterval)
	}
	if !due {
		return nil
	}
	s.mixes.refresh(s.cell)
	for _, job := range s.stuckJobs(now) {
		if plan := s.makeRoomFor(tx, job); plan != nil && tx.Repack(*plan) {
			plans = append(plans, *plan)
		}
	}
	return append(plans, s.evenOut(tx)...)
}

// stuckJobs returns the jobs to look for room for. Those that have gone longest without a search go first.
func (s *Scheduler) stuckJobs(now time.Time) (jobs []*state.Job) {
	first := map[*queue]*state.Job{}
	for q := range s.queues.asleep {
		if !cell.IsProd(q.key.class.Priority) || now.Sub(q.blockedSince) < reviewInterval {
			continue
		}
		for _, job := range q.jobs {
			if job.MayRepackFor(now) && (first[q] == nil || job.Id < first[q].Id) {
				first[q] = job
			}
		}
	}
	queues := slices.SortedFunc(maps.Keys(first), func(a, b *queue) int {
		return cmp.Or(a.searched.Compare(b.searched), cmp.Compare(b.key.class.Priority, a.key.class.Priority), cmp.Compare(first[a].Id, first[b].Id))
	})
	for _, q := range queues[:min(len(queues), repackSearches)] {
		q.searched, jobs = now, append(jobs, first[q])
	}
	return jobs
}

// A clearing is a machine, and the tasks that would have to leave it.
type clearing struct {
	machine *state.Machine
	// movers has the largest first, since those are the hardest to place.
	movers []state.Occupant
	size   float64
}

// couldHost reports whether the job could have the machine if that were empty.
func couldHost(m *state.Machine, job *state.Job) bool {
	return job.Class.Demand.Within(m.Capacity) && m.Suits(job.Class) && !job.AtLimitOn(m)
}

// clearingOn returns nil unless some of the machine's tasks, other than the stuck, are in the job's way and may move.
func clearingOn(c *state.Cell, job *state.Job, m *state.Machine, stuck map[uint64]bool, now time.Time) *clearing {
	occupants := c.Outlasting(job.Class, m)
	trial := state.NewTrial(job.Class, m, occupants)
	mobile := slices.DeleteFunc(occupants, func(o state.Occupant) bool {
		return stuck[o.Id] || c.Immovable(o.Placement, now) != "" || job.Class.Needs(o.Spec.JobName())
	})
	if trial.Remove(mobile...); !trial.Fits(now) {
		return nil
	}
	// Sparing the small leaves the large to move, of which fewer are needed.
	share := func(o state.Occupant) float64 { return o.Demand.DominantShare(m.Capacity) }
	slices.SortStableFunc(mobile, func(a, b state.Occupant) int { return cmp.Compare(share(a), share(b)) })
	result := &clearing{machine: m, movers: trial.Needed(mobile, now)}
	for _, mover := range result.movers {
		result.size += share(mover)
	}
	if slices.Reverse(result.movers); len(result.movers) == 0 || len(result.movers) > maxMoves {
		return nil
	}
	return result
}

// makeRoomFor returns the plan with the fewest moves that it finds, or nil.
func (s *Scheduler) makeRoomFor(tx *state.Tx, job *state.Job) *state.Repack {
	var clearings []*clearing
	tour, stuck := newTour(s.cell.Slots(), s.random), map[uint64]bool{}
	consider := func(m *state.Machine) {
		if found := clearingOn(s.cell, job, m, stuck, tx.Now()); found != nil {
			clearings = append(clearings, found)
		}
	}
	for m, seen := tour.next(), 0; m != nil && seen < repackSample; m = tour.next() {
		if m.Hold == nil && m.KnowsItsRoom() && couldHost(m, job) {
			consider(m)
			seen++
		}
	}
	for attempts := 0; len(clearings) > 0 && attempts < repackAttempts; attempts++ {
		slices.SortStableFunc(clearings, func(a, b *clearing) int {
			return cmp.Or(cmp.Compare(len(a.movers), len(b.movers)), cmp.Compare(a.size, b.size))
		})
		best := clearings[0]
		moves := s.rehearse(tx, best.movers, noWorse)
		if len(moves) == len(best.movers) {
			return &state.Repack{Hold: &cell.Hold{Machine: best.machine.Name, JobId: job.Id, Version: job.Version}, Moves: moves}
		}
		// Smaller tasks of the same machine may do instead.
		stuck[best.movers[len(moves)].Id], clearings = true, clearings[1:]
		consider(best.machine)
	}
	return nil
}

func noWorse(from, to rank) bool { return to.crowding <= from.crowding && to.dislike <= from.dislike }

// rehearse moves tasks on the scheduler's copy, until one has nowhere to go that will do, and undoes that.
func (s *Scheduler) rehearse(tx *state.Tx, movers []state.Occupant, willDo func(from, to rank) bool) (moves []state.Move) {
	tx.Try(func() bool {
		for _, mover := range movers {
			move, ok := s.newRound(tx).move(mover.Placement, willDo)
			if !ok {
				break
			}
			moves = append(moves, move)
		}
		return false
	})
	return moves
}

// move places p's successor on another machine. It evicts only if no free room will do.
func (r *round) move(p *cell.Placement, willDo func(from, to rank) bool) (state.Move, bool) {
	job, source := r.cell.Job(p.JobId), r.cell.Machine(p.Machine)
	if !r.tx.Move(p, cell.Stop{Cause: cell.CauseRepack, Reason: "it is rehearsed"}) {
		return state.Move{}, false
	}
	turn := &turn{job: job, queue: &queue{}, chooser: r.chooserFor(job)}
	claim, avoid := state.Claim{JobID: job.Id, Version: job.Version, Index: p.Index}, job.Task(p.Index).GetPast().GetAvoid()
	avoid = slices.Concat(avoid, r.repacker.someNew())
	suits := func(m *state.Machine) bool {
		return m != nil && !slices.Contains(avoid, m.Name) && !r.repacker.isNew(m) && willDo(turn.chooser.rankOf(source), turn.chooser.rankOf(m))
	}
	if m := turn.chooser.choose(avoid); suits(m) {
		claim.Machine, claim.GPUs = m.Name, turn.chooser.mix.gpus.devicesFor(job.Class.Demand, m)
	} else if plan := r.leastHarm(turn, avoid); plan != nil && !cell.IsProd(uint32(max(plan.level, 0))) && suits(plan.machine) {
		claim.Machine, claim.Preempt, claim.Victims = plan.machine.Name, true, plan.victims
	}
	return state.Move{From: p, To: claim}, r.tx.Place(claim)
}
