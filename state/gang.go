package state

import (
	"fmt"

	"borgcell/cell"
)

// breakGang stops the rest of a gang when a member has ended without succeeding.
// The first such end of an attempt decides, for all members, the past that it returns.
func (tx *Tx) breakGang(job *Job, ended *cell.Placement, own *cell.Past) *cell.Past {
	if job.GangPast.GetAttempts() >= ended.Attempt() {
		return job.GangPast
	}
	// Others may have started even if this one did not.
	own.Attempts = ended.Attempt()
	if ended.Stopping() { // A member that sees its peers go is apt to fail before its own stop arrives.
		own.RetriesSpent = ended.Past.GetRetriesSpent()
	}
	tx.updateJob(job, func(record *cell.Job) { record.GangPast = own })
	for _, p := range job.PlacementsByIndex() {
		tx.StopPlacement(p, cell.Stop{Cause: cell.CauseGang, By: cell.TaskName(job.Name, ended.Index), Reason: fmt.Sprintf("task %d of its gang ended: %s", ended.Index, EndReason(ended))})
	}
	return own
}

// regroup makes all of a broken gang pending once its last member has gone. Those that had succeeded run again, since the rest need them.
func (tx *Tx) regroup(job *Job) {
	if job.Active() && len(job.placements) == 0 && job.results.succeeded > 0 {
		tx.dropSuccesses(job)
	}
}

// OpenGates lets each gang start whose victims have gone from all its machines.
func (tx *Tx) OpenGates() {
	for _, job := range tx.gated.sorted() {
		if !job.Spec.Gang { // The end of its predecessor opens the gate of any other placement.
			continue
		}
		clear := true
		for m := range job.perMachine {
			clear = clear && !m.awaitsRoom()
		}
		for _, p := range job.PlacementsByIndex() {
			if clear && p.Gated && !p.Stopping() {
				tx.updatePlacement(p, func(p *cell.Placement) { p.Gated = false })
			}
		}
	}
}

// awaitsRoom reports whether some placement needs what a stopping one still has.
func (m *Machine) awaitsRoom() bool {
	var staying cell.Amount
	for _, t := range m.tiers {
		staying = staying.Plus(t.staying)
	}
	for d, used := range m.Used.Amount {
		if used > m.Capacity[d]+m.Reclaimed()[d] && used > staying[d] {
			return true
		}
	}
	for _, device := range m.GPUs {
		if m.FreeOnGPU(&m.Used, device) < 0 {
			return true
		}
	}
	for _, placements := range m.ports {
		if placements > 1 {
			return true
		}
	}
	return false
}
