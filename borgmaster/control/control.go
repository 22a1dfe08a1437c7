// Package control holds the master's decisions that depend on time passing.
// Each is a pure function of a transaction, which carries the time.
package control

import "borgcell/state"

// Step does all that is due.
func Step(tx *state.Tx) { step(tx, true) }

// StepWithoutCron is for a simulation, whose clock runs ahead only to let the cell settle.
func StepWithoutCron(tx *state.Tx) { step(tx, false) }

func step(tx *state.Tx, cron bool) {
	tx.Expire()
	tx.DropUnusedSecretValues()
	if tx.Paused() {
		return
	}
	tx.OpenGates()
	tx.TendWaits()
	giveUpLost(tx)
	if cron {
		runCrons(tx)
	}
	tx.TendReplacements()
	tx.TendRepacks()
	drainMachines(tx) // Before rollouts, which have no deadline as hard, take the budgets.
	for _, job := range tx.Everywhere() {
		followMachines(tx, job)
	}
	for _, job := range tx.Astray() {
		if !job.Spec.EveryMachine {
			rejoinNeighbours(tx, job)
		}
	}
	for _, job := range tx.RolloutsDue() {
		advanceRollout(tx, job)
	}
}
