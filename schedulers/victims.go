package schedulers

import (
	"cmp"
	"slices"

	"borgcell/cell"
	"borgcell/state"
)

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

// evictionOn takes away all that may be evicted, and puts back all that the task leaves room for.
func (r *round) evictionOn(m *state.Machine, class *state.Class, reclaims bool) *eviction {
	if !m.KnowsItsRoom() {
		return nil
	}
	occupants := r.cell.Occupants(m)
	trial, candidates := state.NewTrial(class, m, occupants), r.evictable(m, occupants, class, reclaims)
	trial.Reclaims = reclaims
	for _, candidate := range candidates {
		trial.Remove(candidate.occupants...)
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
			trial.Remove(candidate.occupants...)
			victims = append(victims, candidate)
		}
	}
	plan := &eviction{machine: m, stamp: m.Stamp, harm: harm{level: state.Unevicted}}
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
		if trial.Remove(other.occupants...); trial.Fits(r.now) {
			chosen, spared[i] = other, chosen
		} else {
			other.addTo(trial)
			trial.Remove(chosen.occupants...)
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
		if r.cell.Spares(occupant, class) {
			continue
		}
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
