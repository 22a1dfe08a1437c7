package control

import (
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// LeastStay slows down jobs whose rules chase each other in a ring.
const LeastStay = time.Minute

// rejoinNeighbours moves one task of a service that has lost a job it must be beside, or been joined by one that it must be away from.
// A task with nowhere to go stays, or another owner could stop it by starting a task beside it.
func rejoinNeighbours(tx *state.Tx, job *state.Job) {
	if job.Spec.Anchored() || job.Pending() > 0 || len(job.Leaving()) >= max(job.Spec.Budget(job.Replicas), 1) || !tx.HasPlaceFor(job) {
		return
	}
	var allowance state.Allowance
	for _, m := range job.Strayed() {
		how := &cell.Leaving{Cause: cell.CauseConstraint, Reason: m.BrokenRule(job.Class).Rule()}
		for _, p := range m.PlacementsOf(job) {
			settled := tx.Now().Sub(time.UnixMilli(p.PlacedMs)) >= LeastStay
			if settled && !p.Stopping() && p.Leaving == nil && !job.Outdated(p) && tx.ReplaceAs(p, how, &allowance) || allowance.Spent() {
				return
			}
		}
	}
}
