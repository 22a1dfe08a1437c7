package views

import (
	"cmp"
	"net"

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

// TaskRecords is all that a task's description is made from. Records never change, so it can be read after the view is let go.
type TaskRecords struct {
	Job  *cell.Job
	Spec *cell.JobSpec
	// State is empty if the job has no such task.
	State string
	Index uint32
	// Placed is empty unless it has a placement, though a finished task may be given its last machine.
	Placed PlacedRecords
	// Last is the last placement of a finished task, which only the history has. Its machine keeps folders for KeepMs.
	Last   *cell.Placement
	KeepMs int64

	other    *PlacedRecords
	attempts uint32
	lastExit *cell.Exit
}

// PlacedRecords is a placement, with its version's spec and its machine.
type PlacedRecords struct {
	*cell.Placement
	Spec *cell.JobSpec
	On   *cell.Machine
	// Slot is the machine's.
	Slot  int
	Alloc string
}

func placedRecords(c *state.Cell, job *state.Job, p *cell.Placement) PlacedRecords {
	m := c.Machine(p.Machine)
	placed := PlacedRecords{Placement: p, Spec: job.Spec, On: m.Machine, Slot: m.Slot}
	if p.Version != job.Version {
		placed.Spec = c.VersionOf(p).Spec
	}
	if p.AllocId == 0 {
		return placed
	}
	if alloc := m.Placements[p.AllocId]; alloc != nil {
		placed.Alloc = cell.TaskName(c.Job(alloc.JobId).Name, alloc.Index)
	}
	return placed
}

// Gather sets t to the records of a task.
func (t *TaskRecords) Gather(c *state.Cell, job *state.Job, index uint32) {
	*t = TaskRecords{Job: job.Job, Spec: job.Spec, Index: index, lastExit: job.Task(index).GetLastExit()}
	p, leaving := job.Pair(index)
	if leaving != nil {
		if other := otherPlacement(job, index); other != nil {
			t.other = new(placedRecords(c, job, other))
		}
		p = job.Placement(index)
	}
	if p == nil || leaving != nil {
		t.attempts = job.PastOf(index).GetAttempts()
	}
	if p == nil {
		t.State = TaskState(job, index)
	} else {
		t.State, t.Placed = placementState(p), placedRecords(c, job, p)
	}
}

// Task describes a task, but not how one that has finished ended.
func Task(c *state.Cell, job *state.Job, index uint32) *api.TaskStatus {
	var records TaskRecords
	records.Gather(c, job, index)
	return records.Status()
}

// Status describes the task.
func (t *TaskRecords) Status() *api.TaskStatus {
	status := &api.TaskStatus{
		Name: cell.TaskName(t.Job.Name, t.Index), Job: t.Job.Name, Owner: t.Spec.Owner, Index: t.Index, State: t.State,
		Priority: t.Spec.GetPriority(), Band: cell.BandOf(t.Spec.GetPriority()).String(), Labels: t.Spec.Labels, Requested: t.Requested(),
		Machine: t.Run().GetMachine(), Attempt: t.Attempt(), Version: t.Version(), ExitCode: t.ExitCode(), Reason: t.Reason(),
		Started: timestamp(t.Run().GetProgress().GetStartedMs()), Ended: timestamp(t.EndedMs()), Alloc: t.Placed.Alloc, Health: t.Health(),
		Host: t.Host(), Pid: t.Pid(),
	}
	if t.KeepMs > 0 {
		status.KeptUntil = timestamp(t.EndedMs() + t.KeepMs)
	}
	p := t.Placed
	if p.Placement == nil {
		return status
	}
	if status.Gpus = p.Gpus; len(p.Spec.Ports) > 0 {
		status.Ports = map[string]uint32{}
	}
	for i, port := range p.Spec.Ports {
		status.Ports[port.Name] = p.Ports[i]
	}
	other := TaskRecords{Job: t.Job, Spec: t.Spec, Index: t.Index, State: Pending, attempts: t.attempts, lastExit: t.lastExit}
	if t.other != nil {
		other.State, other.Placed = placementState(t.other.Placement), *t.other
		status.Other = other.Status()
		status.Other.Other = nil
	} else if t.AwaitsSuccessor() {
		status.Other = other.Status()
	}
	return status
}

// AwaitsSuccessor reports whether the task runs on while what is to replace it is pending.
func (t *TaskRecords) AwaitsSuccessor() bool {
	return t.other == nil && t.Placed.GetLeaving() != nil && !t.Placed.Stopping()
}

// Run returns the task's placement, or the last one if it has finished, or nil.
func (t *TaskRecords) Run() *cell.Placement { return cmp.Or(t.Placed.Placement, t.Last) }

// Requested is what the version that it runs asks for.
func (t *TaskRecords) Requested() *cell.Resources { return cmp.Or(t.Placed.Spec, t.Spec).Resources }

// Attempt counts from 1.
func (t *TaskRecords) Attempt() uint32 {
	if p := t.Run(); p != nil {
		return p.Attempt()
	}
	return t.attempts + 1
}

// Version is the one that it runs, ran, or would run.
func (t *TaskRecords) Version() uint32 { return cmp.Or(t.Run().GetVersion(), t.Job.Version) }

// Health is empty unless it runs and has a check.
func (t *TaskRecords) Health() string {
	if t.Placed.Placement == nil {
		return ""
	}
	return healthOf(t.Placed.Spec, t.Placed.Placement)
}

// Host is empty unless it is placed.
func (t *TaskRecords) Host() (host string) {
	if t.Placed.Placement != nil {
		host, _, _ = net.SplitHostPort(t.Placed.On.Address)
	}
	return host
}

// Pid is zero unless it runs.
func (t *TaskRecords) Pid() int32 {
	if progress := t.Placed.GetProgress(); progress.GetPhase() == cell.Progress_RUNNING {
		return progress.Pid
	}
	return 0
}

// ExitCode is nil unless it has finished, or waits to restart.
func (t *TaskRecords) ExitCode() *int32 {
	if progress := t.Run().GetProgress(); progress.GetExit() != nil && (t.Last != nil || progress.Phase == cell.Progress_BACKOFF) {
		return progress.Exit.Code
	}
	return nil
}

// EndedMs is zero unless it has finished.
func (t *TaskRecords) EndedMs() int64 {
	return cmp.Or(t.Last.GetProgress().GetExit().GetAtMs(), t.Last.GetReportedMs())
}

// Reason says what has happened to it, if anything is worth saying.
func (t *TaskRecords) Reason() string {
	switch {
	case t.Placed.Placement != nil:
		return t.Placed.reason()
	case t.Last != nil:
		return state.EndReason(t.Last)
	case t.State == Killed:
		return t.Job.Halted
	}
	return t.lastExit.GetReason()
}

func (p *PlacedRecords) reason() string {
	var unreachable, waits, lastExit string
	switch {
	case p.Stopping():
	case p.Queued() && p.Recalled():
		waits = "its machine has been asked to give it up, since " + p.Ticket.Recall
	case p.Gated && p.Spec.Gang:
		waits = "waiting for the tasks evicted for its gang to stop"
	case p.Gated:
		waits = "waiting for the task that it replaces to stop"
	case p.Leaving != nil:
		waits = "serving until its successor does: " + p.Leaving.Reason
	}
	if p.On.Unreachable {
		unreachable = "its machine is unreachable"
	}
	if p.Lost {
		unreachable = "its machine is lost, and it waits for room elsewhere"
	}
	if exit := p.Progress.GetExit(); exit != nil && p.Progress.Phase == cell.Progress_BACKOFF {
		lastExit = exit.Reason + "; waiting to restart"
	} else if exit != nil {
		lastExit = "the last attempt: " + exit.Reason
	}
	return sentences(unreachable, waits, p.StopReason, checkSaw(p.Placement), sidecarTrouble(p.Progress), lastExit, p.Progress.GetNote())
}

// MayHaveEnded is false for an earlier attempt of a task whose last one the history has forgotten.
func MayHaveEnded(taskState string, p *cell.Placement) bool {
	return taskState != Succeeded || p.Progress.GetExit().Succeeded()
}
