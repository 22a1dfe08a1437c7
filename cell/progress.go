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

// Succeeded reports whether the process ended by itself with status 0.
func (e *Exit) Succeeded() bool {
	return e != nil && e.Cause == Exit_EXITED && e.GetCode() == 0
}

// OwnFailure reports whether the task is to blame, which spends a retry.
func (e *Exit) OwnFailure() bool {
	return e != nil && !e.Succeeded() &&
		(e.Cause == Exit_EXITED || e.Cause == Exit_LAUNCH_FAILED || e.Cause == Exit_UNKNOWN || e.Cause == Exit_TIMED_OUT || e.Cause == Exit_OVER_LIMIT)
}

// Attempt returns the number, from 1, of the placement's latest launch among all those of its task.
func (p *Placement) Attempt() uint32 {
	return p.GetPast().GetAttempts() + p.GetProgress().GetRestarts() + 1
}

// Stopping reports whether the master wants the placement stopped.
func (p *Placement) Stopping() bool { return p.GetStopReason() != "" }
