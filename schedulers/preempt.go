package schedulers

import (
	"cmp"
	"slices"

	"borgcell/state"
)

// evictionCandidates is how many machines are compared for victims, of those that need no higher priority evicted than any other.
const evictionCandidates = 16

// harm is what an eviction costs. Each field outweighs the next.
type harm struct {
	// level is the highest priority evicted.
	level int
	tasks int
	// work is the time that the victims have run, each weighed by its share of its machine.
	work float64
}

// eviction is a way to make room for one task on one machine.
type eviction struct {
	machine *state.Machine
	stamp   uint32
	victims []uint64
	harm
	rank    rank
	avoided bool
}

// better puts the job's spread before the number of victims, since a job that asks for it stakes its availability on it.
func (e *eviction) better(other *eviction) bool {
	if e.avoided != other.avoided {
		return other.avoided
	}
	return cmp.Or(
		cmp.Compare(e.level, other.level), cmp.Compare(e.rank.crowding, other.rank.crowding),
		cmp.Compare(e.tasks, other.tasks), e.rank.compare(other.rank), cmp.Compare(e.work, other.work),
	) < 0
}

func (r *round) mayReclaim(turn *turn) bool {
	since := turn.queue.blockedSince
	waited := !since.IsZero() && r.now.Sub(since) >= state.ReclaimAfter
	return waited && r.now.UnixMilli()-turn.job.SubmittedMs >= state.ReclaimAfter.Milliseconds() && r.cell.MayReclaim(turn.job)
}

func (r *round) mayEvict(turn *turn) bool {
	return r.cell.HasBelow(turn.job.Class.Priority) || r.mayReclaim(turn)
}

// reviewReclaims wakes the sleepers that may take back their owner's minimum.
func (r *round) reviewReclaims() {
	for q := range r.queues.asleep {
		if !q.inAllocs() && r.cell.MayReclaim(q.any()) {
			r.queues.rouse(q)
		}
	}
}

// evictionSearch is where a class could make room, for one round.
type evictionSearch struct {
	// plans holds the machines that have been looked at closely.
	plans []*eviction
	// rest holds the others that might do, by the lowest level that their sums allow, and otherwise in random order.
	rest []lead
}

type lead struct {
	machine *state.Machine
	level   int
}

type searchKey struct {
	class    *state.Class
	reclaims bool
}

func (r *round) searchFor(key searchKey) *evictionSearch {
	if r.searches[key] == nil {
		search, tour := &evictionSearch{}, newTour(r.cell.Slots(), r.random)
		for m := tour.next(); m != nil; m = tour.next() {
			if level, possible := m.EvictionLevel(key.class, key.reclaims); possible {
				search.rest = append(search.rest, lead{m, level})
			}
		}
		slices.SortStableFunc(search.rest, func(a, b lead) int { return cmp.Compare(a.level, b.level) })
		r.searches[key] = search
	}
	return r.searches[key]
}

// leastHarm returns nil if no eviction would make the task fit. It goes by the sums of every
// machine, so the lowest priority is always found, and looks at the tasks of only a few.
func (r *round) leastHarm(turn *turn, avoid []string) *eviction {
	if !r.mayEvict(turn) {
		return nil
	}
	job, class, reclaims := turn.job, turn.job.Class, r.mayReclaim(turn)
	var best *eviction
	compared := 0
	weigh := func(plan *eviction) {
		if job.AtLimitOn(plan.machine) {
			return
		}
		plan.rank, plan.avoided = turn.chooser.rankOf(plan.machine), slices.Contains(avoid, plan.machine.Name)
		if best != nil && plan.level < best.level {
			compared = 0
		}
		if best == nil || plan.better(best) {
			best = plan
		}
		if plan.level == best.level && !plan.avoided {
			compared++
		}
	}
	search := r.searchFor(searchKey{class, reclaims})
	for i, plan := range search.plans {
		// What counts as borrowed changes with evictions anywhere.
		if plan.stamp != plan.machine.Stamp || reclaims {
			search.plans[i] = r.evictionOn(plan.machine, class, reclaims)
		}
		if search.plans[i] != nil {
			weigh(search.plans[i])
		}
	}
	search.plans = slices.DeleteFunc(search.plans, func(plan *eviction) bool { return plan == nil })

	hasWishes := len(job.Spec.Spread)+len(class.Preferences) > 0
	for i := 0; i < len(search.rest); i++ {
		next := search.rest[i]
		enough := compared >= evictionCandidates && next.level == best.level
		if best != nil && !best.avoided && next.level > best.level || enough && !hasWishes && best.rank.neighbours == 0 {
			break
		}
		if enough && turn.chooser.rankOf(next.machine).compare(best.rank) >= 0 {
			continue
		}
		// Those passed over are all of this level, so the order holds.
		search.rest[i] = search.rest[0]
		search.rest, i = search.rest[1:], i-1
		if !next.machine.Suits(class) {
			continue
		}
		if plan := r.evictionOn(next.machine, class, reclaims); plan != nil {
			search.plans = append(search.plans, plan)
			weigh(plan)
		}
	}
	return best
}
