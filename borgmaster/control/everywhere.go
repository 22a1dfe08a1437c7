package control

import (
	"borgcell/cell"
	"borgcell/state"
)

// followMachines keeps a task of an every_machine job on each machine that it suits, and on no other.
func followMachines(tx *state.Tx, job *state.Job) {
	for _, m := range job.Strayed() {
		for _, p := range m.PlacementsOf(job) {
			tx.StopPlacement(p, cell.Stop{Cause: cell.CauseConstraint, Reason: m.Name + " no longer matches the job"})
		}
	}
	tx.FollowMachines(job)
}
