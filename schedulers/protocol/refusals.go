package protocol

import (
	"fmt"
	"slices"

	"borgcell/cell"
	"borgcell/schedulers"
	"borgcell/state"
)

func refuse(claim *Claim, cause, format string, args ...any) *Refusal {
	return &Refusal{Claim: claim, Cause: cause, Reason: fmt.Sprintf(format, args...)}
}

// Text says in one line what was refused and why.
func (r *Refusal) Text() string {
	return fmt.Sprintf("%.150q on %.200q (%s): %s", cell.TaskName(r.Claim.GetJob(), r.Claim.GetIndex()), r.Claim.GetMachine(), r.Cause, r.Reason)
}

// explain says why the state machine has just refused a claim that Translate let through.
func explain(tx *state.Tx, claim *Claim, translated state.Claim) *Refusal {
	job, m := tx.Job(translated.JobID), tx.Machine(translated.Machine)
	next, pending := job.NextPending(claim.Index)
	switch anchor := tx.AnchorOf(job, claim.Index); {
	case !job.HasTask(claim.Index):
		return refuse(claim, "quota", "%s was admitted against the quota of %s with %s, and has no task %d: only its owner can ask for more",
			job.Name, job.Spec.Owner, cell.Count(job.Size(), "task"), claim.Index)
	case job.Waits():
		return refuse(claim, "not_pending", "%s waits for other jobs", job.Name)
	case job.AtMaxParallel():
		return refuse(claim, "not_pending", "%s has as many tasks placed as its max_parallel allows", job.Name)
	case !pending || next != claim.Index:
		return refuse(claim, "not_pending", "%s", whyNotPending(job, claim.Index))
	case tx.Paused() || job.AwaitsMachines:
		return refuse(claim, "paused", "the cell has been restored, and waits for its machines to say what they run")
	case anchor.Trouble != nil:
		return refuse(claim, "volume", "%s %s", anchor.Data, anchor.Phrase)
	case anchor.Machine != nil && anchor.Machine != m:
		return refuse(claim, "volume", "%s is on %s", anchor.Data, anchor.Machine.Name)
	}
	refusal := state.Check(job, m, tx.Now())
	if translated.Preempt && m.Suits(job.Class) && job.AtLimitOn(m) {
		refusal = state.Refusal{Cause: state.MachineLimit}
	}
	cause, phrase := schedulers.DescribeRefusal(tx.Cell, job, m, refusal)
	if !translated.Preempt || !m.Suits(job.Class) || job.AtLimitOn(m) {
		return refuse(claim, cause, "%s", phrase)
	}
	staying := slices.DeleteFunc(tx.Occupants(m), func(o state.Occupant) bool { return slices.Contains(translated.Victims, o.Id) })
	switch {
	case !state.NewTrial(job.Class, m, staying).Fits(tx.Now()):
		return refuse(claim, cause, "%s, and the task would not fit even without its victims", phrase)
	case !m.KnowsItsRoom():
		return refuse(claim, "victim", "%s has yet to say what production uses there, and nothing is evicted on a guess", m.Name)
	}
	return refuse(claim, "victim", "a task evicts its equals only once it has waited %s, and only those beyond their owner's minimum", cell.FormatDuration(state.ReclaimAfter))
}

func whyNotPending(job *state.Job, index uint32) string {
	switch p := job.Placement(index); {
	case p != nil:
		return "the task is placed already, on " + p.Machine
	case job.HasFinished(index):
		return "the task has finished"
	}
	return "the task is not ready to be placed"
}
