package control

import (
	"time"

	"borgcell/state"
)

// When much of the cell vanishes at once the fault is more likely the network's, and
// the tasks are probably running. So machines are then given up much more slowly.
const (
	lossInterval     = 100 * time.Millisecond
	massLossInterval = 10 * time.Second
	// massLoss is more than this many machines, and more than a third of all.
	massLoss = 2
)

// LossInterval returns how long a cell waits, after giving up one of its lost machines, before it gives up the next.
func LossInterval(lost, machines int) time.Duration {
	if lost > massLoss && 3*lost > machines {
		return massLossInterval
	}
	return lossInterval
}

// giveUpLost gives up the tasks of at most one machine.
func giveUpLost(tx *state.Tx) {
	silences, now := tx.Silences(), tx.Now().UnixMilli()
	interval := LossInterval(len(silences), tx.MachineCount())
	for _, silence := range silences {
		if now-silence.GivenUpMs < interval.Milliseconds() {
			return
		}
	}
	for _, silence := range silences {
		if silence.ReviewMs <= now && tx.GiveUp(silence) {
			return
		}
	}
}
