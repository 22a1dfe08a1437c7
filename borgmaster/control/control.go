// Package control holds the master's decisions that depend on time passing.
// Each is a pure function of a transaction, which carries the time.
package control

import "borgcell/state"

// Step does all that is due.
func Step(tx *state.Tx) {
	tx.Expire()
	tx.DropUnusedSecretValues()
	if tx.Paused() {
		return
	}
	tx.OpenGates()
	giveUpLost(tx)
	tx.TendReplacements()
	for _, job := range tx.RolloutsDue() {
		advanceRollout(tx, job)
	}
}
