package control

import "borgcell/state"

// rejoinNeighbours moves one task of a service that has lost a job it must be beside, or been joined by one that it must be away from.
// A task with nowhere to go stays, or another owner could stop it by starting a task beside it.
func rejoinNeighbours(tx *state.Tx, job *state.Job) {
	if job.Pending() > 0 || !tx.HasPlaceFor(job) {
		return
	}
	for _, m := range job.Strayed() {
		misfit := m.Misfit(job.Class)
		if misfit.Neighbour == nil { // It is of an older version, and the rollout's to replace.
			continue
		}
		for _, p := range m.PlacementsOf(job) {
			if !p.Stopping() && p.Leaving == nil && !job.Outdated(p) && !tx.Tied(p) && tx.Replace(p, misfit.Neighbour.Rule()) {
				return
			}
		}
	}
}
