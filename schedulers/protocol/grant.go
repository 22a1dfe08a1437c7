// Package protocol is the API for outside schedulers, and what the cell makes of their claims.
package protocol

import (
	"fmt"

	"borgcell/cell"
	"borgcell/state"
)

// MaxClaims bounds a request. The largest gang fits in one.
const MaxClaims = cell.MaxGangSize

// Verdicts is what was made of some claims.
type Verdicts struct {
	state.Outcome
	Refusals []*Refusal
}

// Grant decides the first of the claims, or if that is of a gang all of that gang that follow, and returns the rest.
// It only translates and explains: state.Tx.Accept decides, as it does for the cell's own schedulers.
func (v *Verdicts) Grant(tx *state.Tx, scheduler string, claims []*Claim) (rest []*Claim) {
	size, decide := 1, grantOne
	if job := tx.JobNamed(claims[0].Job); job != nil && job.Spec.Gang {
		for decide = grantGang; size < len(claims) && claims[size].Job == job.Name; {
			size++
		}
	}
	outcome, refusals := decide(tx, scheduler, claims[:size])
	v.Placed, v.Evicted, v.Conflicts = v.Placed+outcome.Placed, v.Evicted+outcome.Evicted, v.Conflicts+len(refusals)
	v.Refusals = append(v.Refusals, refusals...)
	return claims[size:]
}

func grantOne(tx *state.Tx, scheduler string, claims []*Claim) (state.Outcome, []*Refusal) {
	translated, refusal := Translate(tx, scheduler, claims[0])
	if refusal == nil {
		if outcome := tx.Accept(state.Proposal{Claims: []state.Claim{translated}}); outcome.Placed > 0 {
			return outcome, nil
		}
		refusal = explain(tx, claims[0], translated)
	}
	return state.Outcome{}, []*Refusal{refusal}
}

func grantGang(tx *state.Tx, scheduler string, claims []*Claim) (state.Outcome, []*Refusal) {
	var proposal state.Proposal
	var culprit *Refusal
	// A rehearsal, since the victims that a member needs depend on the members before it.
	tx.Try(func() bool {
		for _, claim := range claims {
			translated, refusal := Translate(tx, scheduler, claim)
			if refusal == nil && !tx.Place(translated) {
				refusal = explain(tx, claim, translated)
			}
			if culprit = refusal; culprit != nil {
				break
			}
			proposal.Claims = append(proposal.Claims, translated)
		}
		return false
	})
	var reason string
	if culprit != nil {
		reason = fmt.Sprintf("task %d of its gang is refused", culprit.Claim.Index)
	} else if outcome := tx.Accept(proposal); outcome.Placed > 0 {
		return outcome, nil
	} else if job := tx.JobNamed(claims[0].Job); job.Placeable() {
		reason = fmt.Sprintf("the gang has %s, which must be claimed all at once and next to each other", cell.Count(job.Pending(), "task"))
	} else {
		reason = "the rest of its gang has yet to stop"
	}
	refusals := make([]*Refusal, len(claims))
	for i, claim := range claims {
		if refusals[i] = culprit; claim != culprit.GetClaim() {
			refusals[i] = refuse(claim, "gang", "%s", reason)
		}
	}
	return state.Outcome{}, refusals
}

// Translate returns a claim as the state machine takes it, unless it is not the scheduler's to make.
func Translate(tx *state.Tx, scheduler string, claim *Claim) (translated state.Claim, _ *Refusal) {
	job, m := tx.JobNamed(claim.Job), tx.Machine(claim.Machine)
	switch {
	case job == nil:
		return translated, refuse(claim, "job", "there is no job %.130q: name it as owner/job", claim.Job)
	case job.Spec.Scheduler != scheduler:
		return translated, refuse(claim, "scheduler", "%s does not name %s as its scheduler", job.Name, scheduler)
	case !job.Active():
		return translated, refuse(claim, "job", "%s is down or has finished", job.Name)
	case claim.Version != 0 && claim.Version != job.Version:
		return translated, refuse(claim, "version", "%s is at version %d, not %d", job.Name, job.Version, claim.Version)
	case m == nil:
		return translated, refuse(claim, "machine", "there is no machine %.200q", claim.Machine)
	}
	translated = state.Claim{JobID: job.Id, Version: job.Version, Index: claim.Index, Machine: m.Name, GPUs: claim.Gpus}
	if len(claim.Victims) == 0 {
		return translated, nil
	}
	victims, refusal := lawfulVictims(tx, job, m, claim)
	if translated.Preempt = state.Check(job, m, tx.Now()).Cause != state.Fits; translated.Preempt {
		translated.Victims = neededVictims(tx, job.Class, m, victims)
	}
	return translated, refusal
}

// lawfulVictims leaves out those that have gone or are going, which does as well.
func lawfulVictims(tx *state.Tx, job *state.Job, m *state.Machine, claim *Claim) (victims []state.Occupant, _ *Refusal) {
	seen := map[uint64]bool{}
	for _, id := range claim.Victims {
		p := m.Placements[id]
		if p == nil || p.Stopping() || seen[id] {
			continue
		}
		victim := tx.Occupant(p)
		switch name := cell.TaskName(victim.Spec.JobName(), p.Index); {
		case p.AllocId != 0:
			return nil, refuse(claim, "victim", "%s runs in an alloc, and is evicted only with that", name)
		case !cell.Evicts(job.Class.Priority, victim.Priority()) && (!tx.MayReclaim(job) || !tx.Borrows(victim, job.Class, cell.Amount{})):
			return nil, refuse(claim, "victim", "a task of priority %d may not evict %s, of priority %d", job.Class.Priority, name, victim.Priority())
		}
		victims, seen[id] = append(victims, victim), true
	}
	return victims, nil
}

// neededVictims spares, in order, each one that the task leaves room for.
func neededVictims(tx *state.Tx, class *state.Class, m *state.Machine, victims []state.Occupant) (needed []uint64) {
	trial := state.NewTrial(class, m, tx.Occupants(m))
	trial.Remove(victims...)
	for _, victim := range trial.Needed(victims, tx.Now()) {
		needed = append(needed, victim.Id)
	}
	return needed
}
