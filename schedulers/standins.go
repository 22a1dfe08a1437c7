package schedulers

import (
	"slices"
	"time"

	"borgcell/state"
)

// While a rollout is unproven, most tasks are placed in the version before it. A scheduler chooses a machine for the new
// version, and looks further only if the proven one does not fit there.

// standInChoices bounds how many machines with room are compared for a stand-in.
const standInChoices = 16

// claimStandIn takes the claim for a task's new version, and returns where it has placed the proven one instead, or nil.
func (r *round) claimStandIn(turn *turn, claim state.Claim) *state.Machine {
	job := turn.job
	if !job.ShapeChanges() || !r.cell.KeepsProven(job, claim) {
		return nil
	}
	if claim.StandIn = true; r.tryClaim(turn, claim) {
		return r.cell.Machine(claim.Machine)
	}
	if !turn.provenFitsNowhere {
		if claim, found := standInElsewhere(r.cell, job, claim.Index, r.now); found && r.tryClaim(turn, claim) {
			return r.cell.Machine(claim.Machine)
		}
	}
	turn.provenFitsNowhere = true
	return nil
}

// standInElsewhere claims, of the first machines that have room, the one with the fewest of the job's tasks.
func standInElsewhere(c *state.Cell, job *state.Job, index uint32, now time.Time) (state.Claim, bool) {
	var best *state.Machine
	proven, avoid, slots := job.AsProven(), job.Task(index).GetPast().GetAvoid(), c.Slots()
	for i, found := 0, 0; i < len(slots) && found < standInChoices; i++ {
		m := slots[(int(index)*standInChoices+i)%len(slots)]
		if m == nil || state.Check(proven, m, now).Cause != state.Fits || slices.Contains(avoid, m.Name) || m.BrokenRule(job.Class) != nil {
			continue
		}
		if found++; best == nil || job.StayingOn(m) < job.StayingOn(best) {
			best = m
		}
	}
	if best == nil {
		return state.Claim{}, false
	}
	return state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: best.Name, StandIn: true}, true
}

// PlaceStandIns is for the commit loop. It places those that no scheduler will, because the new version fits nowhere.
func PlaceStandIns(tx *state.Tx, job *state.Job) {
	if !job.ShapeChanges() || !job.Placeable() || tx.HasPlaceFor(job) {
		return
	}
	tx.SearchForProven(job, func() bool {
		for index, pending := job.NextPending(0); pending; index, pending = job.NextPending(index + 1) {
			if !tx.KeepsProven(job, state.Claim{Index: index}) {
				continue
			}
			if claim, found := standInElsewhere(tx.Cell, job, index, tx.Now()); !found || !tx.Place(claim) {
				return false
			}
		}
		return true
	})
}
