package views

import (
	"net"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// TaskState returns a task's state, or "" if the job has no such task.
func TaskState(job *state.Job, index uint32) string {
	switch p := job.Placement(index); {
	case p != nil:
		return placementState(p)
	case !job.HasTask(index):
		return ""
	case job.HasSucceeded(index):
		return Succeeded
	case job.HasFinished(index):
		return Failed
	case job.GivenUp():
		return Killed
	}
	return Pending
}

func placementState(p *cell.Placement) string {
	switch {
	case p.Lost:
		return Pending
	case p.Stopping():
		return Stopping
	case p.Progress.GetPhase() == cell.Progress_RUNNING:
		return Running
	case p.Queued():
		return Queued
	}
	return Starting
}

// MayHaveTasks goes by the job's counts, which spares a look at each task.
func MayHaveTasks(job *state.Job, state string) bool {
	switch state {
	case Pending:
		return job.Pending()+job.Deferred() > 0
	case Queued:
		return job.Placed.Queued > 0
	case Starting:
		return job.Placed.Starting > job.Placed.Queued
	case Running:
		return job.Placed.Running > 0
	case Stopping:
		return job.Placed.Stopping > 0
	case Succeeded:
		succeeded, _ := job.Finished()
		return succeeded > 0
	case Failed:
		_, failed := job.Finished()
		return failed > 0
	}
	return state == Killed && job.GivenUp()
}

// Finished reports whether a state is one that a task does not leave.
func Finished(state string) bool { return state == Succeeded || state == Failed || state == Killed }

// Task describes a task. The description of one that has finished is completed by AddEnd.
func Task(c *state.Cell, job *state.Job, index uint32) *api.TaskStatus {
	status := &api.TaskStatus{Name: cell.TaskName(job.Name, index), State: TaskState(job, index), Attempt: job.PastOf(index).GetAttempts() + 1, Version: job.Version}
	if status.Reason = job.Task(index).GetLastExit().GetReason(); status.State == Killed {
		status.Reason = job.Halted
	}
	p := job.Placement(index)
	if p == nil {
		return status
	}
	if other := otherPlacement(job, index); other != nil {
		status.Other = &api.TaskStatus{Name: status.Name, State: placementState(other)}
		addPlacement(c, status.Other, other)
	} else if p.Leaving != nil && !p.Stopping() {
		status.Other = proto.CloneOf(status)
		status.Other.State = Pending
	}
	addPlacement(c, status, p)
	return status
}

func addPlacement(c *state.Cell, status *api.TaskStatus, p *cell.Placement) {
	m, progress := c.Machine(p.Machine), p.Progress
	status.Machine, status.Attempt, status.Version = m.Name, p.Attempt(), p.Version
	status.Host, _, _ = net.SplitHostPort(m.Address)
	status.Started, status.Ports = timestamp(progress.GetStartedMs()), map[string]uint32{}
	for i, port := range c.VersionOf(p).Spec.Ports {
		status.Ports[port.Name] = p.Ports[i]
	}
	if alloc := m.Placements[p.AllocId]; alloc != nil {
		status.Alloc = cell.TaskName(c.Job(alloc.JobId).Name, alloc.Index)
	}
	status.Gpus, status.Health = p.Gpus, healthOf(c.VersionOf(p).Spec, p)
	var unreachable, waits, lastExit string
	switch {
	case p.Stopping():
	case p.Queued() && p.Recalled():
		waits = "its machine has been asked to give it up, since " + p.Ticket.Recall
	case p.Gated && c.VersionOf(p).Spec.Gang:
		waits = "waiting for the tasks evicted for its gang to stop"
	case p.Gated:
		waits = "waiting for the task that it replaces to stop"
	case p.Leaving != nil:
		waits = "serving until its successor does: " + p.Leaving.Reason
	}
	if m.Unreachable {
		unreachable = "its machine is unreachable"
	}
	if p.Lost {
		unreachable = "its machine is lost, and it waits for room elsewhere"
	}
	if progress.GetPhase() == cell.Progress_RUNNING {
		status.Pid = progress.Pid
	}
	if exit := progress.GetExit(); exit != nil && progress.Phase == cell.Progress_BACKOFF {
		status.ExitCode, lastExit = exit.Code, exit.Reason+"; waiting to restart"
	} else if exit != nil {
		lastExit = "the last attempt: " + exit.Reason
	}
	status.Reason = sentences(unreachable, waits, p.StopReason, checkSaw(p), sidecarTrouble(progress), lastExit, progress.GetNote())
}

// AddEnd completes a finished task's description from its last placement. Its machine keeps folders for keepMs.
func AddEnd(status *api.TaskStatus, last *cell.Placement, keepMs int64) {
	status.Machine, status.Attempt, status.Version, status.Reason = last.Machine, last.Attempt(), last.Version, state.EndReason(last)
	status.Started, status.Ended = timestamp(last.Progress.StartedMs), timestamp(last.ReportedMs)
	if exit := last.Progress.Exit; exit != nil {
		status.ExitCode = exit.Code
		if exit.AtMs != 0 {
			status.Ended = timestamp(exit.AtMs)
		}
	}
	if keepMs > 0 {
		status.KeptUntil = timestamp(status.Ended.AsTime().UnixMilli() + keepMs)
	}
}

// MayHaveEnded is false for an earlier attempt of a task whose last one the history has forgotten.
func MayHaveEnded(task *api.TaskStatus, p *cell.Placement) bool {
	return task.State != Succeeded || p.Progress.GetExit().Succeeded()
}
