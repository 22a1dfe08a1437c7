package state

import (
	"slices"

	"borgcell/cell"
)

// Claim is a scheduler's choice for one task.
type Claim struct {
	JobID uint64
	// Version is the one that the scheduler saw.
	Version uint32
	Index   uint32
	Machine string
	// GPUs may name the devices. If they will not do, or no longer do, the committer chooses others of the machine.
	GPUs []uint32
	// Preempt lets the task count on the room of placements that are stopping. Its borglet waits for them to go.
	Preempt bool
	// Victims are placements on the machine to stop for it.
	Victims []uint64

	// StandIn has a task that KeepsProven refused where that version does not fit, and not given the new one.
	StandIn bool
	// heir is set for a task that takes the room of its own predecessor, which is stopping.
	heir bool
}

// Proposal is all that a scheduler asks for in one round. A gang's claims are next to each other, and so are its holds.
type Proposal struct {
	Releases []*cell.Hold
	Claims   []Claim
	Holds    []*cell.Hold
	Repacks  []Repack
	Recalls  []Recall
}

// Empty reports whether nothing is asked for.
func (p *Proposal) Empty() bool {
	return len(p.Releases)+len(p.Claims)+len(p.Holds)+len(p.Repacks)+len(p.Recalls) == 0
}

// Outcome counts what was made of a proposal.
type Outcome struct {
	Placed, Evicted int
	// Conflicts counts the claims and holds that were not granted.
	Conflicts int
}

// Accept grants each part of a proposal that holds against the cell as it is now, whatever
// has changed since the scheduler looked. A gang is granted whole or not at all.
func (tx *Tx) Accept(proposal Proposal) (outcome Outcome) {
	for _, hold := range proposal.Releases {
		if current := tx.holds[hold.Machine]; current.GetJobId() == hold.JobId {
			tx.Release(current)
		}
	}
	for claims := range units(tx.Cell, proposal.Claims, func(claim Claim) uint64 { return claim.JobID }) {
		if tx.placeAll(claims) {
			for _, claim := range claims {
				outcome.Placed, outcome.Evicted = outcome.Placed+1, outcome.Evicted+len(claim.Victims)
			}
		} else {
			outcome.Conflicts += len(claims)
		}
	}
	for holds := range units(tx.Cell, proposal.Holds, (*cell.Hold).GetJobId) {
		if !tx.Hold(holds) {
			outcome.Conflicts += len(holds)
		}
	}
	for _, plan := range proposal.Repacks {
		if !tx.Repack(plan) {
			outcome.Conflicts += len(plan.Moves)
			continue
		}
		for _, move := range plan.Moves {
			outcome.Placed, outcome.Evicted = outcome.Placed+1, outcome.Evicted+len(move.To.Victims)
		}
	}
	for _, recall := range proposal.Recalls {
		if !tx.Recall(recall) {
			outcome.Conflicts++
		}
	}
	return outcome
}

// units yields the items one at a time, but those of a gang together.
func units[T any](c *Cell, items []T, jobOf func(T) uint64) func(func([]T) bool) {
	return func(yield func([]T) bool) {
		for len(items) > 0 {
			size := 1
			if job := c.jobs[jobOf(items[0])]; job != nil && job.Spec.Gang {
				for size < len(items) && jobOf(items[size]) == job.Id {
					size++
				}
			}
			if !yield(items[:size]) {
				return
			}
			items = items[size:]
		}
	}
}

func (tx *Tx) placeAll(claims []Claim) bool {
	job := tx.jobs[claims[0].JobID]
	if job == nil || !job.Spec.Gang {
		return tx.Place(claims[0])
	}
	gated := slices.ContainsFunc(claims, func(claim Claim) bool { return claim.Preempt })
	return job.Placeable() && tx.Try(func() bool {
		if slices.ContainsFunc(claims, func(claim Claim) bool { return !tx.place(claim, gated) }) || job.Pending() > 0 {
			return false
		}
		tx.takeRoster(job)
		return true
	})
}

// Place grants one claim, even of a gang. Schedulers plan with it; the committer goes through Accept.
func (tx *Tx) Place(claim Claim) bool { return tx.place(claim, false) }

func (tx *Tx) place(claim Claim, gated bool) bool {
	job, m := tx.jobs[claim.JobID], tx.machines[claim.Machine]
	if job == nil || m == nil || job.Version != claim.Version || job.AwaitsMachines || tx.Paused() {
		return false
	}
	if next, ok := job.NextPending(claim.Index); (!ok || next != claim.Index) && !claim.heir {
		return false
	}
	if !tx.AnchorOf(job, claim.Index).permits(m) {
		return false
	}
	if tx.KeepsProven(job, claim) {
		if placed := tx.standIn(job, m, claim, gated); placed || claim.heir || claim.StandIn {
			return placed
		}
	}
	return tx.placeAs(job, job, m, claim, gated)
}

// placeAs places a task in the claim's version. as is the job, or its copy AsProven.
func (tx *Tx) placeAs(job, as *Job, m *Machine, claim Claim, gated bool) bool {
	p := &cell.Placement{JobId: job.Id, Version: claim.Version, Index: claim.Index, Machine: m.Name, PlacedMs: tx.now, Gated: gated}
	p.VersionIncarnation = tx.VersionOf(p).Incarnation
	kind := "placed"
	switch demand := as.Class.Demand; {
	case as.Spec.Alloc != "":
		alloc, refusal := tx.CheckAlloc(as, claim.Index)
		if refusal.Cause != Fits || alloc.Machine != m.Name {
			return false
		}
		space := tx.SpaceOf(alloc)
		p.AllocId, p.Gpus = alloc.Id, space.ChooseGPUs(m.Inside(alloc.Id), demand)
	case job.Spec.Opportunistic:
		if claim.Preempt || Check(job, m, tx.Now()).Cause != Fits {
			return false
		}
		p.Ticket, kind = &cell.Ticket{Weight: tx.owners[job.Spec.Owner].Weight}, "queued"
	case claim.Preempt:
		staying := tx.makeRoom(as, m, claim)
		if staying == nil {
			return false
		}
		p.Gpus = m.ChooseGPUs(staying, demand)
	case Check(as, m, tx.Now()).Cause == Fits:
		if p.Gpus = claim.GPUs; !m.TakesOn(&m.Used, demand, claim.GPUs) {
			p.Gpus = m.ChooseGPUs(&m.Used, demand)
		}
	default:
		return false
	}
	if lost := job.placements[claim.Index]; lost != nil {
		tx.writeOff(tx.machines[lost.Machine], lost.Id, "its machine, "+lost.Machine+", was lost")
		if next, ok := job.NextPending(claim.Index); !ok || next != claim.Index { // An unknown copy has taken its place.
			return true
		}
	}
	p.Id = tx.newID()
	p.Ports = m.choosePorts(p.Id, as.Spec.Ports, as.Class)
	p.Past = job.PastOf(claim.Index)
	if task := job.tasks[claim.Index]; task != nil {
		tx.remove(taskRecord(task))
	}
	if job.Spec.Gang {
		p.Past = job.GangPast
	}
	tx.claimVolumes(p, as.Spec)
	tx.put(placementRecord(p))
	tx.log(&cell.Event{Kind: kind, Job: job.Name, Index: &p.Index, Machine: m.Name})
	tx.useHolds(job, m)
	return true
}
