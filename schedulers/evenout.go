package schedulers

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// While a zone is lost its tasks crowd into the others, and nothing but a move brings them back.
// Each move leaves fewer pairs of the job's tasks in one domain, so the moves come to an end.

const (
	// steadyMachine is how long a machine must have been back before healthy tasks are moved to it.
	steadyMachine = 30 * time.Second
	// A review looks at this many jobs, and plans for this many of them.
	spreadChecks, spreadSearches = 256, 16
)

// evener knows which jobs may be spread worse than they could be.
type evener struct {
	// doubted holds those jobs, each with when it was last looked at.
	doubted map[*state.Job]time.Time
	// allDoubted is set when there may be a new domain.
	allDoubted bool
	// arrived holds when machines joined or came back, of late, and arriving those that have since the last round.
	arrived   map[string]time.Time
	arriving  []string
	nextSweep time.Time
}

func (e *evener) doubt(job *state.Job) {
	if len(job.Spec.Spread) == 0 {
		return
	}
	if _, known := e.doubted[job]; !known && job.Immobility() == "" {
		e.doubted[job] = time.Time{}
	}
}

func (e *evener) anyDoubt() bool { return e.allDoubted || len(e.doubted) > 0 }

// noteMachine takes a machine's record, and what it was before if anything.
func (rp *repacker) noteMachine(old *state.Machine, record *cell.Machine) {
	if len(rp.mobile) == 0 {
		return
	}
	if old == nil || old.Unreachable && !record.Unreachable {
		rp.arriving = append(rp.arriving, record.Name)
	}
	rp.allDoubted = rp.allDoubted || old == nil || !maps.Equal(old.Info.GetAttrs(), record.Info.GetAttrs())
}

func (e *evener) timeArrivals(now time.Time) {
	for _, name := range e.arriving {
		e.arrived[name] = now
	}
	e.arriving = nil
	if len(e.arrived) > 0 && !now.Before(e.nextSweep) {
		maps.DeleteFunc(e.arrived, func(_ string, at time.Time) bool { return now.Sub(at) >= steadyMachine })
		e.nextSweep = now.Add(time.Second)
	}
}

// someNew returns the machines that have just arrived, unless they are too many to pass over one by one.
func (e *evener) someNew() []string {
	if len(e.arrived) > repackSample {
		return nil
	}
	return slices.Collect(maps.Keys(e.arrived))
}

func (e *evener) isNew(m *state.Machine) bool {
	_, is := e.arrived[m.Name]
	return is
}

func (s *Scheduler) evenOut(tx *state.Tx) (plans []state.Repack) {
	rp := &s.repacker
	if rp.allDoubted {
		for _, job := range rp.mobile {
			rp.doubt(job)
		}
	}
	if rp.allDoubted = false; s.policy.Kind != cell.JobSpec_SERVICE {
		clear(rp.doubted)
	}
	jobs := slices.SortedFunc(maps.Keys(rp.doubted), func(a, b *state.Job) int {
		return cmp.Or(rp.doubted[a].Compare(rp.doubted[b]), cmp.Compare(a.Id, b.Id))
	})
	searches, moves := 0, 0
	for _, job := range jobs[:min(len(jobs), spreadChecks)] {
		if rp.mobile[job.Id] != job || !s.policy.takes(job) || s.mostCrowded(job, func(*state.Machine) bool { return true }) == nil {
			delete(rp.doubted, job)
			continue
		}
		if rp.doubted[job] = tx.Now(); s.cell.Unsettled(job, tx.Now()) != "" {
			continue
		}
		// No more move at once than the job could spare.
		most := min(max(job.Spec.Budget(job.Replicas), 1), maxMoves-moves)
		if plan := (state.Repack{Moves: s.spreadingMoves(tx, job, most)}); tx.Repack(plan) {
			plans, moves = append(plans, plan), moves+len(plan.Moves)
		}
		if searches++; searches == spreadSearches || moves == maxMoves {
			break
		}
	}
	return plans
}

// mostCrowded returns the eligible machine whose tasks have the most of the job's in their domains, or nil if no domains have fewer.
func (s *Scheduler) mostCrowded(job *state.Job, eligible func(*state.Machine) bool) (worst *state.Machine) {
	spread := newSpread(s.cell, s.domains, job)
	least := spread.least()
	worse := func(a, b *state.Machine) bool {
		return cmp.Or(cmp.Compare(spread.crowding(b.Slot), spread.crowding(a.Slot)), cmp.Compare(job.StayingOn(b), job.StayingOn(a)), cmp.Compare(a.Name, b.Name)) < 0
	}
	for m := range job.Machines() {
		if spread.crowding(m.Slot)-len(spread) > least && (worst == nil || worse(m, worst)) && eligible(m) {
			worst = m
		}
	}
	return worst
}

func (s *Scheduler) spreadingMoves(tx *state.Tx, job *state.Job, most int) (moves []state.Move) {
	mobileOn := func(m *state.Machine) *cell.Placement {
		for _, p := range m.PlacementsOf(job) {
			if p.Leaving == nil && s.cell.Rooted(p, tx.Now()) == "" {
				return p
			}
		}
		return nil
	}
	tx.Try(func() bool {
		for len(moves) < most {
			m := s.mostCrowded(job, func(m *state.Machine) bool { return mobileOn(m) != nil })
			if m == nil {
				break
			}
			move, ok := s.newRound(tx).move(mobileOn(m), func(from, to rank) bool { return to.crowding < from.crowding })
			if !ok {
				break
			}
			moves = append(moves, move)
		}
		return false
	})
	return moves
}
