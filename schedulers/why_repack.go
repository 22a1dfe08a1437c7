package schedulers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// repackUnderWay describes a hold whose room is being made.
func (s *survey) repackUnderWay(hold *cell.Hold) string {
	var moves []string
	for _, id := range hold.Repack.PlacementIds {
		p := s.cell.Machine(hold.Machine).Placements[id]
		if p == nil {
			continue
		}
		job := s.cell.Job(p.JobId)
		text := cell.TaskName(job.Name, p.Index)
		if successor, _ := job.Pair(p.Index); p.Stopping() {
			text += " is stopping"
		} else if successor != nil && successor != p {
			text += " moves to " + successor.Machine
		} else {
			text += " waits for a place"
		}
		moves = append(moves, text)
	}
	if more := len(moves) - namedJobs; more > 0 {
		moves = append(moves[:namedJobs], fmt.Sprintf("%d more are to go", more))
	} else if moves == nil {
		return "A repack has made room on " + hold.Machine + "."
	}
	return fmt.Sprintf("A repack is under way to make room on %s: %s.", hold.Machine, strings.Join(moves, ", "))
}

func isRepack(hold *cell.Hold) bool { return hold.Repack != nil }

// repackProspect says whether room may yet be made for a job that services are in the way of, and returns "" if none are.
func (s *survey) repackProspect() (sentence string, likely bool) {
	job := s.job
	switch rest := time.UnixMilli(job.RepackAfterMs).Sub(s.now); {
	case s.bigEnough == 0 || !cell.IsProd(job.Class.Priority) || job.HeldTasks() > 0:
		return "", false
	case job.Spec.Gang:
		return "No repack is possible: tasks are not moved for a gang.", false
	case job.Spec.Anchored():
		return "No repack is possible: tasks are not moved for a job that has a volume.", false
	case rest > 0:
		return fmt.Sprintf("A repack was called off, and the next is not tried for %s.", cell.FormatDuration(max(rest.Round(time.Second), time.Second))), false
	}
	var fixed, homeless string
	seen, tried := 0, 0
	for m := range s.cell.Machines() {
		if m.Hold != nil || !couldHost(m, job) {
			continue
		}
		if seen++; seen > repackSample || tried == repackSearches {
			break
		}
		found := clearingOn(s.cell, job, m, nil, s.now)
		if found == nil {
			fixed = cmp.Or(fixed, s.fixtureOn(m))
			continue
		}
		mover, choosy := s.firstHomeless(found)
		if tried++; mover == nil {
			return fmt.Sprintf("A repack can make room on %s by moving %s.", m.Name, cell.Count(len(found.movers), "task")), true
		}
		because := "no other machine can take it"
		if choosy {
			because += " without making its job's spread or prefer worse"
		}
		homeless = cmp.Or(homeless, fmt.Sprintf("%s would have to leave %s, and %s", cell.TaskName(mover.Spec.JobName(), mover.Index), m.Name, because))
	}
	if reasons := slices.DeleteFunc([]string{homeless, fixed}, func(reason string) bool { return reason == "" }); len(reasons) > 0 {
		return "No repack is possible: " + strings.Join(reasons, "; ") + ".", false
	}
	return "", false
}

// firstHomeless returns a task for which the others of its clearing would leave no room, or nil. It is choosy if there is
// room, but only where its job would be worse off. This stands in for a rehearsal, which needs a copy of the cell to change.
func (s *survey) firstHomeless(found *clearing) (homeless *state.Occupant, choosy bool) {
	arrivals, spreads, domains := map[*state.Machine][]state.Occupant{}, map[*state.Job]spread{}, domainIndex{}
	for _, mover := range found.movers {
		job := s.cell.Job(mover.JobId)
		if _, known := spreads[job]; !known {
			spreads[job] = newSpread(s.cell, domains, job)
		}
		spread := spreads[job]
		spread.count(found.machine, -1)
		rankOf := func(m *state.Machine) rank {
			return rank{crowding: spread.crowding(m.Slot), dislike: -preferenceOf(job.Class, m)}
		}
		roomy := false
		at := slices.IndexFunc(s.cell.Slots(), func(m *state.Machine) bool {
			fits := m != nil && m != found.machine && m.MayComeFree(job.Class, 1) && couldHost(m, job) &&
				state.NewTrial(job.Class, m, append(s.cell.Outlasting(job.Class, m), arrivals[m]...)).Fits(s.now)
			roomy = roomy || fits
			return fits && noWorse(rankOf(found.machine), rankOf(m))
		})
		if at < 0 {
			return &mover, roomy
		}
		m := s.cell.Slots()[at]
		spread.count(m, 1)
		arrivals[m] = append(arrivals[m], state.Occupant{Placement: &cell.Placement{}, Spec: mover.Spec, Demand: mover.Demand})
	}
	return nil, false
}

// fixtureOn names the largest task that is in the way on m and may not move, or returns "".
func (s *survey) fixtureOn(m *state.Machine) (phrase string) {
	largest := 0.0
	for _, occupant := range s.cell.Outlasting(s.job.Class, m) {
		if reason, share := s.cell.Immovable(occupant.Placement, s.now), occupant.Demand.DominantShare(m.Capacity); reason != "" && share > largest {
			largest, phrase = share, fmt.Sprintf("%s is in the way on %s, and %s", occupant.Spec.JobName(), m.Name, reason)
		}
	}
	return phrase
}
