package whatif

import (
	"time"

	"borgcell/borgmaster/control"
	"borgcell/cell"
	"borgcell/state"
)

// noteStart says what is assumed of the cell as it is found.
func (t *trial) noteStart(c *state.Cell) {
	unheard, opportunistic := 0, false
	for m := range c.Machines() {
		if !m.Unreachable && !m.KnowsItsRoom() {
			unheard++
		}
		opportunistic = opportunistic || m.BacklogSize() > 0
	}
	if unheard > 0 {
		t.note("Reservations are unknown on %s, so production counts at its limits there. More may fit than is shown, with fewer evictions.", cell.Count(unheard, "machine"))
	}
	if silent := c.UnreachableCount(); silent > 0 {
		t.note("The cell has %s, taken to be lost already.", cell.Count(silent, "unreachable machine"))
	}
	if opportunistic {
		t.note("Opportunistic tasks give way to any other work, and that is not counted as eviction.")
	}
}

// noteLoss says how much slower than the simulation the cell would be.
func (t *trial) noteLoss(machines int) {
	if machines == 0 {
		return
	}
	interval := control.LossInterval(machines+t.Cell.UnreachableCount(), t.Cell.MachineCount())
	if span := interval * time.Duration(machines-1); span >= 10*time.Second {
		t.note("Tasks move after their lost_after, from one machine at a time: %s would take %s more.", cell.Count(machines, "machine"), cell.FormatDuration(span.Round(time.Second)))
	}
}
