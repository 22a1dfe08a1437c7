package schedulers

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// Left to itself, room that comes free a little at a time goes to whatever is small
// enough, however far back in the fair order. So the jobs that are first in that order and
// fit nowhere have room held for them, on machines where it will really come free.

const (
	// A hold can idle part of a machine, so an owner has only a few at each priority in each pool: 2, and one more for every 20 machines.
	minHolds, maxHolds = 2, 64
	machinesPerHold    = 20
	// A round looks for this many holds in a pool, each among this many machines. Later rounds go on.
	holdSearches   = 8
	holdCandidates = 16
	// What may pass a gang with a time limit depends on just when it can start, so that looks further.
	timedHoldCandidates = 256
)

// prospect is when a machine will have room for some tasks.
type prospect struct {
	machine *state.Machine
	tasks   uint32
	// wait is a guess, but for a gang with a time limit it goes by readyBy if there is one.
	wait time.Duration
	// readyBy is certain, or zero.
	readyBy time.Time
}

// prospectOn returns when up to a number of the job's tasks could start on m, or nil if none ever will unaided.
// With piecemeal it counts only on the ends of smaller tasks. Where one exit frees enough, the fair order alone decides who gets it.
func prospectOn(c *state.Cell, job *state.Job, m *state.Machine, wanted uint32, piecemeal bool, now time.Time) *prospect {
	class := job.Class
	if limit := job.Spec.MachineLimit(); limit > 0 {
		wanted = min(wanted, limit-min(job.CountOn(m), limit))
	}
	if wanted == 0 || !m.MayComeFree(class, 1) || !m.Suits(class) {
		return nil
	}
	occupants := slices.DeleteFunc(c.Occupants(m), func(o state.Occupant) bool { return cell.Evicts(class.Priority, o.Priority()) })
	lasts := 0
	for i, occupant := range occupants {
		if !occupant.EndsByItself() || piecemeal && occupant.MakesRoomFor(class) {
			occupants[i], occupants[lasts], lasts = occupants[lasts], occupant, lasts+1
		}
	}
	lasting, passing := occupants[:lasts], occupants[lasts:]
	p := &prospect{machine: m, tasks: state.NewTrial(class, m, lasting).Room(wanted)}
	if p.tasks == 0 {
		return nil
	}
	const never = 1 << 62
	// until returns how long it takes, if each task lasts as long as left says, for enough to have ended.
	until := func(left func(state.Occupant) time.Duration) (wait time.Duration) {
		trial := state.NewTrial(class, m, occupants)
		slices.SortStableFunc(passing, func(a, b state.Occupant) int { return cmp.Compare(left(a), left(b)) })
		for i := 0; trial.Room(p.tasks) < p.tasks; i++ {
			trial.Remove(passing[i])
			wait = left(passing[i])
		}
		return wait
	}
	atMost := func(o state.Occupant) time.Duration {
		if deadline, limited := o.Deadline(now); limited {
			return max(deadline.Sub(now), 0)
		}
		return never
	}
	if p.wait = until(atMost); p.wait < never {
		p.readyBy = now.Add(p.wait)
	}
	if p.wait == never || !isTimedGang(job) {
		// With nothing else to go by, a task is as likely to be in its first half as in its second.
		p.wait = until(func(o state.Occupant) time.Duration { return min(max(o.Age(now), time.Second), atMost(o)) })
	}
	return p
}

// soonest returns where the job's next task, or its whole gang, would have room first. If there is no such
// place, or no need of one, it returns nil, and reports whether there would be but for the holds of others.
func (r *round) soonest(job *state.Job) (chosen []*prospect, behindHolds bool) {
	wanted, candidates := uint32(1), holdCandidates
	if job.Spec.Gang {
		wanted = job.Replicas
	}
	if isTimedGang(job) {
		candidates = timedHoldCandidates
	}
	var found []*prospect
	var free, taken uint32
	// Machines where a hold is needless count as seen, or a backlog of equal tasks would search the whole cell in every round.
	needless := 0
	for m := range r.formerFirst(job) {
		if len(found)+needless >= candidates && (!job.Spec.Gang || free >= 2*wanted) {
			break
		} else if !m.MayHold(job.Class) && !job.Spec.Gang || slices.ContainsFunc(r.waitingGangs, m.Suits) {
			continue
		}
		switch p := prospectOn(r.cell, job, m, wanted, !job.Spec.Gang, r.now); {
		case p != nil && m.MayHold(job.Class):
			found, free = append(found, p), free+p.tasks
		case p != nil:
			taken += p.tasks
		case !job.Spec.Gang && prospectOn(r.cell, job, m, wanted, false, r.now) != nil:
			needless++
		}
	}
	if free < wanted {
		return nil, free+taken >= wanted
	}
	if slices.SortStableFunc(found, func(a, b *prospect) int { return cmp.Compare(a.wait, b.wait) }); isTimedGang(job) {
		found = justInTime(found, wanted)
	}
	for _, p := range found {
		if p.tasks > wanted {
			p = prospectOn(r.cell, job, p.machine, wanted, false, r.now)
		}
		if chosen, wanted = append(chosen, p), wanted-p.tasks; wanted == 0 {
			break
		}
	}
	return chosen, false
}

// anyMayHold spares a round in which nothing is awake the cost of putting the sleepers in order.
func (r *round) anyMayHold() bool {
	for q := range r.queues.hopeful {
		if r.mayHoldMore(q.key.class) {
			return true
		}
	}
	return false
}

// holdRoom reports whether it held room for the job's next task, or its gang. That then counts towards its share, as a placed task does.
func (r *round) holdRoom(turn *turn) bool {
	job, q := turn.job, turn.queue
	class := job.Class
	if _, hopeful := r.queues.hopeful[q]; !hopeful || job.HeldTasks() >= job.Startable() || r.holdSearches[class.Pool] == holdSearches || !r.mayHoldMore(class) {
		return false
	}
	if !q.behindHolds {
		r.holdSearches[class.Pool]++
		prospects, behindHolds := r.soonest(job)
		if prospects != nil {
			return (r.formerHolds[job] != nil || !r.outrankedOn(prospects[0].machine, class)) && r.hold(job, prospects)
		}
		// With a gang waiting, it may only have been kept from machines that are being cleared for that.
		if q.behindHolds = behindHolds; !behindHolds && r.waitingGangs == nil {
			// The rest are better searched for at once than in rounds that have other work. Each time there is one fewer.
			if delete(r.queues.hopeful, q); r.holdSearches[class.Pool] == holdSearches {
				r.resume = r.now
			}
		}
	}
	if q.behindHolds {
		r.waitingGangs = append(r.waitingGangs, class)
	}
	return false
}

// outrankedOn reports whether an owner with less of a share is waiting for room on m too. A hold would take that owner's turn.
func (r *round) outrankedOn(m *state.Machine, class *state.Class) bool {
	own := r.cell.ShareWithHeld(class)
	for q := range r.queues.asleep {
		other := q.key.class
		if other.Priority != class.Priority || other.Pool != class.Pool || other.Owner == class.Owner || r.cell.Share(other) >= own {
			continue
		}
		if job := q.any(); !q.inAllocs() && !job.Spec.Gang && prospectOn(r.cell, job, m, 1, false, r.now) != nil {
			return true
		}
	}
	return false
}

// mayHoldMore counts a gang's holds as one.
func (r *round) mayHoldMore(class *state.Class) bool {
	if r.holdCounts == nil {
		r.holdCounts = map[ownerKey]int{}
		gangs := map[*state.Job]bool{}
		for hold := range r.cell.Holds() {
			if job := r.cell.Job(hold.JobId); r.policy.takes(job) && !gangs[job] {
				r.holdCounts[keyOf(job.Class)]++
				gangs[job] = job.Spec.Gang
			}
		}
	}
	return r.holdCounts[keyOf(class)] < min(minHolds+r.cell.MachineCount()/machinesPerHold, maxHolds)
}

func (r *round) hold(job *state.Job, prospects []*prospect) bool {
	var readyBy int64
	if !slices.ContainsFunc(prospects, func(p *prospect) bool { return p.readyBy.IsZero() }) {
		readyBy = slices.MaxFunc(prospects, func(a, b *prospect) int { return a.readyBy.Compare(b.readyBy) }).readyBy.UnixMilli()
	}
	var holds, outranked []*cell.Hold
	for _, p := range prospects {
		if p.machine.Hold != nil {
			outranked = append(outranked, p.machine.Hold)
		}
		holds = append(holds, &cell.Hold{Machine: p.machine.Name, JobId: job.Id, Version: job.Version, Tasks: p.tasks, SinceMs: r.now.UnixMilli(), ReadyByMs: readyBy})
	}
	if !r.tx.Hold(holds) {
		r.Missteps++
		return false
	}
	r.holdCounts = nil
	// The committer grants holds after claims, and a later claim may count on the outranked ones having gone.
	r.proposal.Releases, r.proposal.Holds = append(r.proposal.Releases, outranked...), append(r.proposal.Holds, holds...)
	return true
}

// dropSpentHolds leaves out of the proposal those that a later claim of the round has used up.
func (r *round) dropSpentHolds() {
	r.proposal.Holds = slices.DeleteFunc(r.proposal.Holds, func(hold *cell.Hold) bool { return r.cell.Machine(hold.Machine).Hold != hold })
}

func (r *round) release(hold *cell.Hold) {
	r.tx.Release(hold)
	r.proposal.Releases = append(r.proposal.Releases, hold)
}

// waitFor returns how long a hold is likely to take, or false if it is in vain.
func (r *round) waitFor(hold *cell.Hold) (time.Duration, bool) {
	m := r.cell.Machine(hold.Machine)
	if p := prospectOn(r.cell, m.Holder, m, hold.Tasks, !m.Holder.Spec.Gang, r.now); p != nil && p.tasks == hold.Tasks {
		return p.wait, true
	}
	return 0, false
}

// dropVainHolds releases those on machines that have gained something that never ends, or have failed.
func (r *round) dropVainHolds() {
	for _, name := range slices.Sorted(maps.Keys(r.doubtful)) {
		if m := r.cell.Machine(name); m != nil && m.Hold != nil && m.Hold.Repack == nil && r.policy.takes(m.Holder) {
			if _, useful := r.waitFor(m.Hold); !useful {
				r.release(m.Hold)
			}
		}
	}
	clear(r.doubtful)
}

// holdsOnGuesses reports whether some hold may come to look worse with nothing but time.
func (s *Scheduler) holdsOnGuesses() bool {
	for hold := range s.cell.Holds() {
		if job := s.cell.Job(hold.JobId); s.policy.takes(job) && (hold.ReadyByMs == 0 || !isTimedGang(job)) {
			return true
		}
	}
	return false
}

// reviewHolds releases those that now look much slower than another would be.
func (r *round) reviewHolds() {
	reviewed := map[*state.Job]bool{}
	for _, hold := range slices.SortedFunc(r.cell.Holds(), func(a, b *cell.Hold) int { return cmp.Compare(a.Machine, b.Machine) }) {
		job := r.cell.Job(hold.JobId)
		if reviewed[job] || hold.Repack != nil || !r.policy.takes(job) || isTimedGang(job) || r.now.UnixMilli()-hold.SinceMs < reviewInterval.Milliseconds() {
			continue
		}
		together := []*cell.Hold{hold}
		if reviewed[job] = job.Spec.Gang; job.Spec.Gang {
			together = job.Holds()
		}
		var wait time.Duration
		vain := false
		for _, hold := range together {
			likely, useful := r.waitFor(hold)
			wait, vain = max(wait, likely), vain || !useful
		}
		if r.tx.Try(func() bool {
			r.tx.Release(hold)
			others, _ := r.soonest(job)
			return vain || others != nil && others[len(others)-1].wait < wait/2
		}) {
			r.proposal.Releases = append(r.proposal.Releases, hold)
		}
	}
}
