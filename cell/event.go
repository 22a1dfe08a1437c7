package cell

import (
	"slices"
	"strings"
)

// Why the cell evicts, moves or stops a task.
const (
	// CausePreempted, CauseMinimum and CauseResize take its room: for a higher priority, for an owner's minimum, or for a task that grows.
	CausePreempted = "preempted"
	CauseMinimum   = "minimum"
	CauseResize    = "resize"
	CauseDrain     = "drain"
	CauseRepack    = "repack"
	// CauseConstraint is for a machine that no longer suits the job.
	CauseConstraint = "constraint"
	// CauseGang and CauseAlloc are for what has happened to another member of its gang, or to its alloc.
	CauseGang  = "gang"
	CauseAlloc = "alloc"
	// CauseJob is for a job that was taken down, scaled down, replaced or given up.
	CauseJob     = "job"
	CauseRollout = "rollout"
	// CauseWithdrawn is for a successor that is no longer needed.
	CauseWithdrawn = "withdrawn"

	CauseUnhealthy    = "unhealthy"
	CauseLaunchFailed = "launch_failed"
	causeSucceeded    = "succeeded"
	causeRecalled     = "recalled"
)

var exitCauses = map[Exit_Cause]string{
	Exit_EXITED: "failed", Exit_LAUNCH_FAILED: CauseLaunchFailed, Exit_UNKNOWN: "unknown", Exit_STOPPED: "stopped", Exit_LOST: "machine_lost",
	Exit_REFUSED: "no_room", Exit_MACHINE_FAULT: "machine_fault", Exit_TIMED_OUT: "time_limit", Exit_OVER_LIMIT: "over_limit",
	Exit_EVICTED: "pressure", Exit_UNHEALTHY: CauseUnhealthy, Exit_NO_OUTPUTS: "no_outputs", Exit_RETURNED: causeRecalled,
}

// CauseWord returns the cause of an event for this exit.
func (e *Exit) CauseWord() string {
	if e.Succeeded() {
		return causeSucceeded
	}
	return exitCauses[e.GetCause()]
}

// EventCauses returns, sorted, every cause that an event can have.
func EventCauses() []string {
	causes := []string{CausePreempted, CauseMinimum, CauseResize, CauseDrain, CauseRepack, CauseConstraint, CauseGang, CauseAlloc, CauseJob, CauseRollout, CauseWithdrawn, causeSucceeded}
	for _, cause := range exitCauses {
		causes = append(causes, cause)
	}
	slices.Sort(causes)
	return causes
}

// Concerns returns the owner whose job or other property the event is about, if any.
func (e *Event) Concerns() string {
	if e.Owner != "" {
		return e.Owner
	}
	owner, _, _ := strings.Cut(e.Job, "/")
	return owner
}

// IsRoutine reports whether an event of a task is part of a life in which nothing goes wrong.
func (e *Event) IsRoutine() bool {
	switch e.Cause {
	case causeSucceeded: // A service's task that exits is in trouble, whatever its status.
		return e.Ended != nil
	case causeRecalled, CauseJob, CauseRollout, CauseWithdrawn:
		return true
	}
	return e.Kind == "placed" || e.Kind == "queued" || e.Kind == "resized"
}

// Stop says why a placement is to stop.
type Stop struct {
	// Cause is one of the words above, and Reason a phrase for people.
	Cause, Reason string
	// By is the task or job that takes its room, or the user who gave the order. Empty means whoever runs the command.
	By string
}

// Leaving returns the record of a placement that makes way for this reason.
func (s Stop) Leaving(way Leaving_Way) *Leaving {
	return &Leaving{Way: way, Reason: s.Reason, Cause: s.Cause, CausedBy: s.By}
}

// Stop returns why the placement is to stop once it has made way.
func (l *Leaving) Stop() Stop { return Stop{Cause: l.Cause, Reason: l.Reason, By: l.CausedBy} }
