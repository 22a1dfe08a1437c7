package views

import (
	"net"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// TaskState returns a task's state, or "" if the job has no such task.
func TaskState(job *state.Job, index uint32) string {
	switch p := job.Placement(index); {
	case p.GetLost():
		return Pending
	case p.Stopping():
		return Stopping
	case p.GetProgress().GetPhase() == cell.Progress_RUNNING:
		return Running
	case p != nil:
		return Starting
	case index >= job.Replicas:
		return ""
	case cell.Ranges(job.Succeeded).Contains(index):
		return Succeeded
	case cell.Ranges(job.Failed).Contains(index):
		return Failed
	case job.Stopped:
		return Killed
	}
	return Pending
}

// MayHaveTasks goes by the job's counts, which spares a look at each task.
func MayHaveTasks(job *state.Job, state string) bool {
	switch state {
	case Pending:
		return job.Pending()+job.Deferred() > 0
	case Starting:
		return job.Placed.Starting > 0
	case Running:
		return job.Placed.Running > 0
	case Stopping:
		return job.Placed.Stopping > 0
	case Succeeded:
		return len(job.Succeeded) > 0
	case Failed:
		return len(job.Failed) > 0
	}
	return state == Killed && job.Stopped
}

// Finished reports whether a state is one that a task does not leave.
func Finished(state string) bool { return state == Succeeded || state == Failed || state == Killed }

// Task describes a task. The description of one that has finished is completed by AddEnd.
func Task(c *state.Cell, job *state.Job, index uint32) *api.TaskStatus {
	status := &api.TaskStatus{Name: cell.TaskName(job.Name, index), State: TaskState(job, index), Attempt: 1, Version: job.Version}
	if task := job.Task(index); task != nil {
		status.Attempt, status.Reason = task.Past.GetAttempts()+1, task.LastExit.GetReason()
	}
	p := job.Placement(index)
	if p == nil {
		return status
	}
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
	var unreachable, gated, lastExit string
	if p.Gated && !p.Stopping() {
		gated = "waiting for the tasks evicted for its gang to stop"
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
	status.Reason = sentences(unreachable, gated, p.StopReason, checkSaw(p), sidecarTrouble(progress), lastExit, progress.GetNote())
	return status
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
