package schedulers

import (
	"cmp"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/constraints"
	"borgcell/state"
)

// survey is what every machine says to one task.
type survey struct {
	cell *state.Cell
	job  *state.Job
	now  time.Time
	// fitting counts the machines that take a task now, and room the tasks of a gang that they would take.
	fitting int
	room    uint32
	// first counts machines by their first refusal, and only by the one refusal that they have.
	first, only map[state.Refusal]*tally

	nearest  *state.Machine
	distance float64
	// roomiest is the nearest of the machines that lack nothing but room.
	roomiest     *state.Machine
	roomDistance float64
	// Of those, draining will have room when batch work has ended, and bigEnough only without their services.
	draining, bigEnough int
}

type tally struct {
	machines int
	example  *state.Machine
	largest  cell.Amount
}

func addTo(tallies map[state.Refusal]*tally, refusal state.Refusal, m *state.Machine) {
	if tallies[refusal] == nil {
		tallies[refusal] = &tally{example: m}
	}
	t := tallies[refusal]
	t.machines, t.largest = t.machines+1, t.largest.Max(m.Capacity)
}

func surveyOf(c *state.Cell, job *state.Job, now time.Time) *survey {
	s := &survey{cell: c, job: job, now: now, first: map[state.Refusal]*tally{}, only: map[state.Refusal]*tally{}}
	for m := range c.Machines() {
		refusals := state.Refusals(job, m, now)
		if len(refusals) == 0 {
			s.fitting++
			if job.Spec.Gang && s.room < job.Replicas {
				s.room += state.NewTrial(job.Class, m, c.Occupants(m)).Room(min(job.Replicas, cmp.Or(job.Spec.MaxPerMachine, job.Replicas)))
			} else {
				s.room++
			}
			continue
		}
		addTo(s.first, refusals[0], m)
		if len(refusals) == 1 {
			addTo(s.only, refusals[0], m)
			if refusal := refusals[0]; refusal.Cause == state.Unmatched && refusal.Verdict != constraints.Differs {
				refusal.Verdict = constraints.Differs // Dropping the constraint would let it in, too.
				addTo(s.only, refusal, m)
			}
		}
		distance := s.distanceOf(m, refusals)
		if s.nearest == nil || distance < s.distance {
			s.nearest, s.distance = m, distance
		}
		if !slices.ContainsFunc(refusals, func(r state.Refusal) bool { return r.Cause != state.NoRoom }) {
			if s.roomiest == nil || distance < s.roomDistance {
				s.roomiest, s.roomDistance = m, distance
			}
			if spare := m.Capacity.Minus(job.Class.Demand); m.MayComeFree(job.Class, 1) {
				s.draining++
			} else if slices.Min(spare[:]) >= 0 {
				s.bigEnough++
			}
		}
	}
	return s
}

// distanceOf counts a shortage as the share of the request that is missing, and anything else as more than that.
func (s *survey) distanceOf(m *state.Machine, refusals []state.Refusal) float64 {
	var distance float64
	if !m.MayComeFree(s.job.Class, 1) {
		distance++
	}
	for _, refusal := range refusals {
		switch d := refusal.Dimension; refusal.Cause {
		case state.NoRoom:
			distance += 1 - float64(largestRequest(m, s.job.Class, d))/float64(s.job.Class.Demand[d])
		case state.OtherPool:
			distance += 10
		case state.Held:
			distance++
		case state.PortTaken, state.NoPorts, state.PathWritten, state.MachineLimit:
			distance += 2
		default:
			distance += 3
		}
	}
	return distance
}
