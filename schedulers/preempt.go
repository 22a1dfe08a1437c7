package schedulers

import (
	"cmp"
	"slices"

	"borgcell/cell"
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

// reviewReclaims wakes the sleepers that may take back their owner's minimum.
func (r *round) reviewReclaims() {
	for q := range r.queues.asleep {
		if !q.inAllocs() && r.cell.MayReclaim(q.any()) {
			r.queues.rouse(q)
		}
	}
}

// leastHarm returns nil if no eviction would make the task fit. It looks at the sums of every
// machine, so the lowest priority is always found, and at the tasks of only a few.
func (r *round) leastHarm(turn *turn, avoid []string) *eviction {
	job, class, reclaims := turn.job, turn.job.Class, r.mayReclaim(turn)
	if !reclaims && !r.cell.HasBelow(class.Priority) {
		return nil
	}
	var best *eviction
	compared := 0
	for tour := newTour(r.cell.Slots(), r.random); !tour.done(); {
		m := tour.next()
		if m == nil {
			break
		}
		level, possible := m.EvictionLevel(class, reclaims)
		if !possible || best != nil && !best.avoided && level > best.level || job.AtLimitOn(m) || !m.Suits(class) {
			continue
		}
		wish := turn.chooser.rankOf(candidate{m, score{preference: preferenceOf(class, m)}})
		if best != nil && !best.avoided && level == best.level && compared >= evictionCandidates && wish.compare(best.rank) >= 0 {
			continue
		}
		plan := r.evictionOn(m, class, reclaims)
		if plan == nil {
			continue
		}
		plan.rank, plan.avoided = wish, slices.Contains(avoid, m.Name)
		if compared++; best == nil || plan.better(best) {
			if best != nil && plan.level < best.level {
				compared = 1
			}
			best = plan
		}
	}
	return best
}

// victim is occupants of a machine that go or stay together: one, or those of a gang.
type victim struct {
	occupants []state.Occupant
	harm
	size float64
}

func (v *victim) addTo(trial *state.Trial) {
	for _, occupant := range v.occupants {
		trial.Add(occupant)
	}
}

func (v *victim) removeFrom(trial *state.Trial) {
	for _, occupant := range v.occupants {
		trial.Remove(occupant)
	}
}

// evictionOn takes away all that may be evicted, and puts back all that the task leaves room for.
func (r *round) evictionOn(m *state.Machine, class *state.Class, reclaims bool) *eviction {
	occupants := r.cell.Occupants(m)
	trial, candidates := state.NewTrial(class, m, occupants), r.evictable(m, occupants, class, reclaims)
	for _, candidate := range candidates {
		candidate.removeFrom(trial)
	}
	if !trial.Fits(r.now) {
		return nil
	}
	// Sparing the small leaves the large as victims, of which fewer are needed.
	slices.SortStableFunc(candidates, func(a, b *victim) int {
		return cmp.Or(cmp.Compare(b.level, a.level), cmp.Compare(b.tasks, a.tasks), cmp.Compare(a.size, b.size), cmp.Compare(b.work, a.work))
	})
	var victims, spared []*victim
	for _, candidate := range candidates {
		if candidate.addTo(trial); trial.Fits(r.now) {
			spared = append(spared, candidate)
		} else {
			candidate.removeFrom(trial)
			victims = append(victims, candidate)
		}
	}
	plan := &eviction{machine: m, harm: harm{level: state.Unevicted}}
	for _, chosen := range victims {
		chosen = r.cheapestInstead(trial, chosen, spared)
		plan.level, plan.tasks, plan.work = max(plan.level, chosen.level), plan.tasks+chosen.tasks, plan.work+chosen.work
		for _, occupant := range chosen.occupants {
			plan.victims = append(plan.victims, occupant.Id)
		}
	}
	// In the order in which evictable found them lawful.
	slices.SortFunc(plan.victims, func(a, b uint64) int { return cmp.Compare(b, a) })
	return plan
}

// cheapestInstead swaps a victim for any spared one that would do as well and lose less.
func (r *round) cheapestInstead(trial *state.Trial, chosen *victim, spared []*victim) *victim {
	for i, other := range spared {
		if other.level != chosen.level || cmp.Or(cmp.Compare(other.tasks, chosen.tasks), cmp.Compare(other.work, chosen.work)) >= 0 {
			continue
		}
		chosen.addTo(trial)
		if other.removeFrom(trial); trial.Fits(r.now) {
			chosen, spared[i] = other, chosen
		} else {
			other.addTo(trial)
			chosen.removeFrom(trial)
		}
	}
	return chosen
}

// evictable goes from the youngest to the oldest, so that of a borrower's tasks it is the youngest that count as borrowed.
func (r *round) evictable(m *state.Machine, occupants []state.Occupant, class *state.Class, reclaims bool) []*victim {
	var candidates []*victim
	gangs, lost := map[uint64]*victim{}, map[string]cell.Amount{}
	for _, occupant := range slices.Backward(occupants) {
		owner := occupant.Spec.Owner
		v := gangs[occupant.JobId]
		if v == nil {
			if !cell.Evicts(class.Priority, occupant.Priority()) && (!reclaims || !r.cell.Borrows(occupant, class, lost[owner])) {
				continue
			}
			v = r.victimOf(m, occupant)
			candidates = append(candidates, v)
			taken := occupant.Demand
			if occupant.Spec.Gang {
				gangs[occupant.JobId], taken = v, taken.Times(int64(v.tasks))
			}
			if reclaims && cell.BandOf(occupant.Priority()) == cell.Batch {
				lost[owner] = lost[owner].Plus(taken)
			}
		}
		v.occupants, v.size = append(v.occupants, occupant), v.size+occupant.Demand.DominantShare(m.Capacity)
	}
	return candidates
}

func (r *round) victimOf(m *state.Machine, occupant state.Occupant) *victim {
	tasks := 1 + len(m.TasksInside(occupant.Id))
	if placed := r.cell.Job(occupant.JobId).Placed; occupant.Spec.Gang {
		tasks = placed.Starting + placed.Running
	}
	work := occupant.Age(r.now).Seconds() * occupant.Demand.DominantShare(m.Capacity)
	if occupant.Spec.Gang {
		work *= float64(tasks)
	}
	return &victim{harm: harm{level: int(occupant.Priority()), tasks: tasks, work: work}}
}
