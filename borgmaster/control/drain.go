package control

import (
	"cmp"
	"maps"
	"slices"

	"borgcell/cell"
	"borgcell/state"
)

// drainMachines clears the machines that are draining. They share each job's budget, the nearest deadline first.
func drainMachines(tx *state.Tx) {
	allowances := map[uint64]*state.Allowance{}
	for _, m := range tx.Draining() {
		overdue := tx.Now().UnixMilli() >= m.Drain.DeadlineMs
		var due, rolling []*cell.Placement
		others := len(m.Unknown)
		for _, p := range m.Placements {
			job := tx.Job(p.JobId)
			if !job.Spec.EveryMachine {
				others++
			}
			if !p.Stopping() && !job.Spec.EveryMachine && p.AllocId == 0 && (overdue || mayGoEarly(tx, job, p)) {
				due = append(due, p)
			} else if !p.Stopping() && p.Leaving.GetRollout() && p.AllocId == 0 {
				rolling = append(rolling, p)
			}
		}
		for _, p := range slices.SortedFunc(slices.Values(rolling), byID) {
			tx.TakeFromRollout(p)
		}
		for _, task := range tx.Backlog(m) {
			tx.Recall(state.Recall{Machine: m.Name, PlacementID: task.Id, Reason: m.Name + " is drained"})
		}
		slices.SortFunc(due, byID)
		for _, p := range due {
			// One that is not healthy does not wait even for a successor that is on its way, which may be as sick.
			if overdue || tx.Job(p.JobId).IsBatch() || !p.Serving() {
				tx.TurnOut(p)
			} else {
				allowances[p.JobId] = cmp.Or(allowances[p.JobId], &state.Allowance{})
				moveAway(tx, p, allowances[p.JobId])
			}
		}
		if overdue {
			for _, id := range slices.Sorted(maps.Keys(m.Unknown)) {
				tx.StopUnknown(m.Unknown[id])
			}
		}
		if others == 0 {
			closeDown(tx, m)
		}
	}
}

func byID(a, b *cell.Placement) int { return cmp.Compare(a.Id, b.Id) }

// mayGoEarly leaves a batch task to finish, unless it has no work to lose.
func mayGoEarly(tx *state.Tx, job *state.Job, p *cell.Placement) bool {
	switch {
	case p.Leaving != nil && p.Serving(), tx.Tied(p):
		return false
	case job.IsBatch():
		return p.Gated || p.Lost || p.Progress.GetPhase() == cell.Progress_BACKOFF
	}
	return true
}

// moveAway stops a healthy task before its successor is there only if that will have somewhere to go.
func moveAway(tx *state.Tx, p *cell.Placement, allowance *state.Allowance) {
	if tx.SurgeObstacle(p, tx.Now()) == "" || !allowance.Spent() && tx.HasPlaceFor(tx.Job(p.JobId)) {
		tx.ReplaceAs(p, tx.Machine(p.Machine).DrainStop().Leaving(cell.Leaving_SURGE), allowance)
	}
}

// closeDown stops the every_machine tasks, which have seen all others out.
func closeDown(tx *state.Tx, m *state.Machine) {
	if m.Tasks() == 0 {
		tx.SetDrainPhase(m, cell.Drain_DRAINED)
		return
	}
	tx.SetDrainPhase(m, cell.Drain_CLOSING)
	for _, p := range slices.SortedFunc(maps.Values(m.Placements), byID) {
		tx.StopPlacement(p, m.DrainStop())
	}
}
