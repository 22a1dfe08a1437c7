package schedulers

import (
	"math"
	"slices"
	"time"

	"borgcell/allocs"
	"borgcell/cell"
	"borgcell/state"
)

// round is one call of Plan.
type round struct {
	*Scheduler
	tx  *state.Tx
	now time.Time
	// choosers is for the jobs that want nothing of a machine but what their class does.
	choosers map[*state.Class]*chooser
	// open is the machines that may still have room for some task.
	open []*state.Machine
	// least is no more than any awake class asks for, or nil until needed.
	least    *state.Class
	closedAt int
	searches map[searchKey]*evictionSearch
	proposal state.Proposal

	// holdSearches is by pool. holdCounts is nil until needed.
	holdSearches map[string]int
	holdCounts   map[ownerKey]int
	// waitingGangs wait for others' holds to drain, so jobs behind them get no new ones on machines that they could use.
	waitingGangs []*state.Class
	// formerHolds is set while gangs are reordered.
	formerHolds map[*state.Job][]*cell.Hold
}

func (s *Scheduler) newRound(tx *state.Tx) *round {
	return &round{
		Scheduler: s, tx: tx, now: tx.Now(), open: s.cell.Slots(),
		choosers: map[*state.Class]*chooser{}, searches: map[searchKey]*evictionSearch{}, holdSearches: map[string]int{},
	}
}

// takeTurns gives whichever job is next in the fair order one task, or its gang. If that fits
// nowhere it gets room held instead, before the jobs behind it can take what is free.
func (r *round) takeTurns() {
	if len(r.queues.awake) == 0 && !r.anyMayHold() {
		return
	}
	order := newFairOrder(r.cell, r.now, r.queues.awake, r.queues.hopeful)
	for turn := order.first(); turn != nil && len(r.proposal.Claims) < r.policy.Claims; turn = order.first() {
		_, pending := turn.job.NextPending(turn.nextIndex)
		switch {
		case turn.queue.asleep && r.holdRoom(turn):
			order.chargeFirst()
		case turn.queue.asleep || !pending && turn.fullAllocs == nil:
			order.dropFirst()
		case r.takeTurn(turn):
			order.chargeFirst()
		default:
			r.queues.sleep(turn.queue, r.now)
		}
	}
}

func (r *round) takeTurn(turn *turn) bool {
	switch spec := turn.job.Spec; {
	case spec.Alloc != "":
		return r.placeInAlloc(turn)
	case spec.Anchored():
		return r.placeAnchored(turn)
	case !spec.Gang:
		return r.placeNext(turn)
	case !r.mayEvict(turn) && !r.sumsAllow(turn.job):
		return false
	}
	before := len(r.proposal.Claims)
	return r.tx.Try(func() bool {
		for range turn.job.Replicas {
			if !r.placeNext(turn) {
				r.proposal.Claims = r.proposal.Claims[:before]
				return false
			}
		}
		return true
	})
}

// claim is for a choice that the cell is bound to grant.
func (r *round) claim(turn *turn, claim state.Claim) bool {
	granted := r.tryClaim(turn, claim)
	if !granted {
		r.Missteps++
	}
	return granted
}

func (r *round) tryClaim(turn *turn, claim state.Claim) bool {
	claim.JobID, claim.Version = turn.job.Id, turn.job.Version
	holds := r.cell.HoldCount()
	if !r.tx.Place(claim) {
		return false
	}
	if r.cell.HoldCount() != holds {
		r.holdCounts = nil
	}
	r.proposal.Claims, turn.nextIndex = append(r.proposal.Claims, claim), claim.Index+1
	return true
}

// placeNext evicts only if there is room nowhere.
func (r *round) placeNext(turn *turn) bool {
	job := turn.job
	if turn.chooser == nil {
		turn.chooser = r.chooserFor(job)
	}
	index, _ := job.NextPending(turn.nextIndex)
	past := job.Task(index).GetPast()
	m, claim := r.nearInputs(turn, index, past.GetAvoid()), state.Claim{Index: index}
	if m == nil {
		m = turn.chooser.choose(past.GetAvoid())
	}
	if m == nil {
		if !job.Spec.Gang { // Its claims so far may yet be undone.
			r.closeFullMachines()
		}
		plan := r.leastHarm(turn, past.GetAvoid())
		if plan == nil {
			return false
		}
		m, claim.Preempt, claim.Victims = plan.machine, true, plan.victims
	} else {
		claim.GPUs = turn.chooser.mix.gpus.devicesFor(job.Class.Demand, m)
	}
	claim.Machine = m.Name
	if taken := r.claimStandIn(turn, claim); taken != nil {
		m = taken
	} else if !r.claim(turn, claim) {
		return false
	}
	turn.chooser.spread.count(m, 1)
	r.recent.add(m)
	return true
}

// closeFullMachines follows a search that failed. When room comes free in a full cell every
// class that it would suit wakes, and all but the first would otherwise search the whole cell in vain.
func (r *round) closeFullMachines() {
	if len(r.queues.awake) < 2 || r.closedAt == r.tx.Size() && r.least != nil {
		return
	}
	if r.least == nil {
		r.least = &state.Class{Demand: cell.Amount{math.MaxInt64, math.MaxInt64}}
		for q := range r.queues.awake {
			for _, d := range []cell.Dimension{cell.CPU, cell.RAM} {
				r.least.Demand[d] = min(r.least.Demand[d], q.key.class.Demand[d])
			}
		}
	}
	r.closedAt = r.tx.Size()
	r.open = slices.DeleteFunc(slices.Clone(r.open), func(m *state.Machine) bool { return m == nil || !m.HasRoomFor(r.least) })
}

// placeInAlloc needs no search: each task has its one alloc. It passes over those whose alloc is full.
func (r *round) placeInAlloc(turn *turn) bool {
	job, set := turn.job, r.cell.AllocSet(turn.job.Spec)
	index, pending := job.NextPending(turn.nextIndex)
	for ; pending && set != nil && len(turn.fullAllocs) < int(set.Replicas); index, pending = job.NextPending(index + 1) {
		bound, _ := allocs.Bind(index, set.Replicas)
		if turn.fullAllocs[bound] {
			continue
		}
		if alloc, refusal := r.cell.CheckAlloc(job, index); refusal.Cause == state.Fits {
			return r.claim(turn, state.Claim{Index: index, Machine: alloc.Machine})
		}
		if turn.fullAllocs == nil {
			turn.fullAllocs = map[uint32]bool{}
		}
		turn.fullAllocs[bound] = true
	}
	return false
}
