package cell

import "cmp"

// Compare orders two reports of one placement. Nil is the earliest.
func (p *Progress) Compare(other *Progress) int {
	ended := func(p *Progress) int32 { return int32(p.GetPhase() / Progress_ENDED) }
	return cmp.Or(
		cmp.Compare(ended(p), ended(other)),
		cmp.Compare(p.GetRestarts(), other.GetRestarts()),
		cmp.Compare(p.GetPhase(), other.GetPhase()),
	)
}

// Supersedes reports whether p is a later report than other, or says something new within a phase.
func (p *Progress) Supersedes(other *Progress) bool {
	order := cmp.Or(p.Compare(other), cmp.Compare(p.GetHealthChanges(), other.GetHealthChanges()))
	return order > 0 || order == 0 && (p.GetNote() != other.GetNote() || p.GetResizedTo() != other.GetResizedTo() || p.GetUnready() != other.GetUnready())
}

// Succeeded reports whether the process ended by itself with status 0.
func (e *Exit) Succeeded() bool {
	return e != nil && e.Cause == Exit_EXITED && e.GetCode() == 0
}

// OwnFailure reports whether the task is to blame, which spends a retry.
func (e *Exit) OwnFailure() bool {
	return e != nil && !e.Succeeded() &&
		(e.Cause == Exit_EXITED || e.Cause == Exit_LAUNCH_FAILED || e.Cause == Exit_UNKNOWN || e.Cause == Exit_TIMED_OUT || e.Cause == Exit_OVER_LIMIT || e.Cause == Exit_UNHEALTHY || e.Cause == Exit_NO_OUTPUTS)
}

// Attempt returns the number, from 1, of the placement's latest launch among all those of its task.
func (p *Placement) Attempt() uint32 {
	return p.GetPast().GetAttempts() + p.GetProgress().GetRestarts() + 1
}

// Stopping reports whether the master wants the placement stopped.
func (p *Placement) Stopping() bool { return p.GetStopReason() != "" }

// Serving reports whether the placement is healthy: it runs, passes its check if it has one, and is neither stopping nor lost.
func (p *Placement) Serving() bool {
	return p.GetProgress().GetPhase() == Progress_RUNNING && !p.Progress.Unready && !p.Stopping() && !p.Lost
}

// CrashLoopExits is how many quick exits in a row show that a service is not going to come up.
const CrashLoopExits = 3
