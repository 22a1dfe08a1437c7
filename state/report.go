package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

const (
	// A task that fails to launch this often in a row on one machine is tried on another.
	launchesBeforeMove = 4
	// A task that could not start on this many machines is itself to blame, and is moved no more.
	maxAvoided = 3

	hastyEviction = 5 * time.Second
	firstDeferral = 250 * time.Millisecond
	maxDeferral   = 30 * time.Second
)

// IsNews reports whether a report from m would change anything.
func (m *Machine) IsNews(placementID uint64, progress *cell.Progress) bool {
	p := m.Placements[placementID]
	if p == nil {
		p = m.Unknown[placementID].GetPlacement()
	}
	return p != nil && progress != nil && progress.Supersedes(p.Progress)
}

// Report records what a borglet says of one of its placements. Old and repeated reports do nothing.
func (tx *Tx) Report(m *Machine, placementID uint64, progress *cell.Progress) {
	if !m.IsNews(placementID, progress) {
		return
	}
	old := m.Placements[placementID]
	if old == nil {
		tx.reportUnknown(m.Unknown[placementID], progress)
		return
	}
	p, job := proto.CloneOf(old), tx.jobs[old.JobId]
	p.Progress, p.ReportedMs = tx.vouchForOutputs(p, progress), tx.now
	tx.judgeMachine(m, progress)
	if progress.Phase == cell.Progress_ENDED {
		tx.end(job, old, p)
		return
	}
	tx.confirmResize(job, p)
	tx.put(placementRecord(p))
	if progress.Phase == cell.Progress_BACKOFF && progress.Compare(old.Progress) > 0 {
		tx.log(&cell.Event{Kind: "restarting", Job: job.Name, Index: &p.Index, Machine: m.Name, Message: progress.Exit.GetReason(), Cause: progress.Exit.CauseWord()})
		if avoid := p.Past.GetAvoid(); p.AllocId == 0 && !job.Spec.EveryMachine && cannotLaunch(progress) && len(tx.machines) > 1 && len(avoid) < maxAvoided && !slices.Contains(avoid, m.Name) {
			tx.StopPlacement(p, cell.Stop{Cause: cell.CauseLaunchFailed, Reason: "it could not be launched on " + m.Name})
		}
	}
	tx.reviewHealth(job, old, p)
}

// cannotLaunch also goes by the shell's statuses for a program that is missing or cannot be run.
func cannotLaunch(progress *cell.Progress) bool {
	code := progress.GetExit().GetCode()
	return progress.GetQuickExits() >= launchesBeforeMove && (code == 126 || code == 127)
}

// end removes a placement, and decides what becomes of its task.
func (tx *Tx) end(job *Job, old, ended *cell.Placement) {
	exit, index := ended.Progress.Exit, ended.Index
	home := tx.homeAfter(ended)
	tx.chargeUnseenRun(old, ended)
	tx.remove(placementRecord(old))
	tx.releaseVolumes(ended)
	tx.dropSpentRoster(job)
	tx.stopInside(old, cell.Stop{Cause: cell.CauseAlloc, By: cell.TaskName(job.Name, index), Reason: "its alloc has ended"})
	tx.dropUnusedVersion(job, ended.Version)
	tx.logEnd(job, ended)

	tx.noteRetired(job, old)
	past := pastAfter(old, ended)
	past.Home = home
	current := ended.Version >= job.FirstVersion
	gang := current && job.Spec.Gang && !job.Stopped
	if gang && !exit.Succeeded() {
		past = tx.breakGang(job, ended, past)
	}
	switch staying := job.placements[index]; {
	case staying != nil: // The task goes on in its other placement.
		if staying.Gated && !staying.Stopping() {
			tx.updatePlacement(staying, func(p *cell.Placement) { p.Gated = false })
		}
	case !current:
	case job.IsBatch() && exit.Succeeded():
		tx.succeed(job, ended)
	case job.GivenUp() || !job.HasTask(index):
	case job.IsBatch() && past.RetriesSpent > job.Spec.Retries:
		tx.failTask(job, ended)
	case old.Leaving != nil && job.tasks[index].GetPast().GetAttempts() > past.Attempts: // A successor has come and gone.
	default:
		task := &cell.Task{JobId: job.Id, Index: index, Past: past, LastExit: &cell.Exit{Reason: EndReason(ended), Cause: exit.GetCause(), AtMs: tx.now}}
		if past.Refusals > 1 {
			task.NotBeforeMs = tx.now + min(firstDeferral<<min(past.Refusals-2, 16), maxDeferral).Milliseconds()
		}
		tx.put(taskRecord(task))
	}
	if tx.settle(job); gang {
		tx.regroup(job)
	}
	if tx.matchTask(job.Name, index); gang && job.placed() == 0 {
		tx.matchJob(job)
	}
}

// pastAfter adds an ended placement to its task's past. old is the placement as last recorded.
func pastAfter(old, ended *cell.Placement) *cell.Past {
	exit := ended.Progress.Exit
	past := &cell.Past{
		Attempts:     ended.Attempt(),
		RetriesSpent: ended.Past.GetRetriesSpent() + ended.Progress.Restarts,
		Avoid:        ended.Past.GetAvoid(),
	}
	stoppedInBackoff := old.Progress.GetPhase() == cell.Progress_BACKOFF && old.Progress.Restarts == ended.Progress.Restarts
	// A status that nobody saw is no failure in a task that was told to stop.
	if stoppedInBackoff || exit.OwnFailure() && (!ended.Stopping() || exit.Cause != cell.Exit_UNKNOWN) {
		past.RetriesSpent++
	}
	refused := exit.GetCause() == cell.Exit_REFUSED || exit.GetCause() == cell.Exit_MACHINE_FAULT
	if refused || exit.GetCause() == cell.Exit_RETURNED {
		past.Attempts--
	}
	// A machine that evicts a task as soon as it starts has no room for it, whatever its sums say.
	if exit.GetCause() == cell.Exit_EVICTED && exit.AtMs-ended.Progress.StartedMs < hastyEviction.Milliseconds() {
		refused = true
	}
	if refused {
		past.Refusals = ended.Past.GetRefusals() + 1
	}
	if (refused || cannotLaunch(old.Progress) || keepsFailingCheck(old.Progress)) && !slices.Contains(past.Avoid, ended.Machine) {
		past.Avoid = append(slices.Clone(past.Avoid[max(0, len(past.Avoid)+1-maxAvoided):]), ended.Machine)
	}
	return past
}

func endKind(exit *cell.Exit) string {
	switch exit.GetCause() {
	case cell.Exit_STOPPED:
		return "killed"
	case cell.Exit_EVICTED:
		return "evicted"
	case cell.Exit_LOST:
		return "lost"
	case cell.Exit_RETURNED:
		return "returned"
	case cell.Exit_REFUSED, cell.Exit_MACHINE_FAULT:
		return "refused"
	}
	return "exited"
}

// EndReason says in a phrase how a placement ended.
func EndReason(p *cell.Placement) string {
	if exit := p.Progress.GetExit(); !p.Stopping() || exit.GetCause() != cell.Exit_STOPPED {
		return exit.GetReason()
	}
	return "stopped: " + p.StopReason
}
