package state

import (
	"borgcell/cell"
)

// Claim is a scheduler's proposal for one task.
type Claim struct {
	JobID uint64
	// Version is the one that the scheduler saw.
	Version uint32
	Index   uint32
	Machine string
}

// Place grants a claim if it holds against the cell as it is now, whatever has
// changed since the scheduler looked.
func (tx *Tx) Place(claim Claim) bool {
	job, machine := tx.jobs[claim.JobID], tx.machines[claim.Machine]
	if job == nil || machine == nil || job.Version != claim.Version {
		return false
	}
	if next, ok := job.NextPending(claim.Index); !ok || next != claim.Index || Check(job, machine).Cause != Fits {
		return false
	}
	p := &cell.Placement{Id: tx.newID(), JobId: job.Id, Version: job.Version, Index: claim.Index, Machine: machine.Name, PlacedMs: tx.now}
	p.Ports = machine.choosePorts(p.Id, job.Spec.Ports, job.Class)
	if task := job.tasks[claim.Index]; task != nil {
		p.Past = task.Past
		tx.remove(taskRecord(task))
	}
	tx.put(placementRecord(p))
	tx.log(&cell.Event{Kind: "placed", Job: job.Name, Index: &p.Index, Machine: machine.Name})
	return true
}
