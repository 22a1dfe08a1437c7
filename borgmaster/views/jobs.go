// Package views turns the cell's records into what users are shown.
package views

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// The states of jobs and tasks.
const (
	Pending   = "pending"
	Queued    = "queued"
	Starting  = "starting"
	Running   = "running"
	Stopping  = "stopping"
	Stopped   = "stopped"
	Succeeded = "succeeded"
	Failed    = "failed"
	Killed    = "killed"
)

func timestamp(ms int64) *timestamppb.Timestamp {
	if ms == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMilli(ms))
}

// countTasks leaves out the unreachable, and so looks at no task that is not being replaced.
func countTasks(job *state.Job, counts *api.TaskCounts) {
	*counts = api.TaskCounts{
		Pending: job.Pending() + job.Deferred(),
		Queued:  uint32(job.Placed.Queued), Starting: uint32(job.Placed.Starting - job.Placed.Queued), Running: uint32(job.Placed.Running), Stopping: uint32(job.Placed.Stopping),
		Outdated: uint32(job.Placed.Outdated), Restarts: uint32(job.Placed.Restarts), Unready: uint32(job.Placed.Running - job.Placed.Serving),
	}
	counts.Succeeded, counts.Failed = job.Finished()
	countPairsOnce(job, counts)
	if job.IsBatch() { // Its tasks are unready only while their sidecars finish.
		counts.Unready = 0
	}
}

// Count is the cheap part of Job: it sets counts, all but the unreachable, and returns the state.
func Count(c *state.Cell, job *state.Job, counts *api.TaskCounts) string {
	if countTasks(job, counts); job.IsCron() && job.Active() {
		return cronState(c, job)
	}
	return jobState(job, counts)
}

// Job describes a job.
func Job(c *state.Cell, job *state.Job) *api.JobStatus {
	counts := &api.TaskCounts{}
	countTasks(job, counts)
	if c.UnreachableCount() > 0 {
		counts.Unreachable = countUnreachable(c, job)
	}
	return addCron(c, job, &api.JobStatus{
		Name: job.Name, Kind: job.Spec.Kind.Word(), State: jobState(job, counts), Priority: job.Spec.GetPriority(),
		Version: job.Version, Replicas: job.Size(), EveryMachine: job.Spec.EveryMachine, Labels: job.Spec.Labels, Tasks: counts, ChangedBy: job.ChangedBy,
		Submitted: timestamp(job.SubmittedMs), Ended: timestamp(job.EndedMs), Failure: failureOf(job, counts), Rollout: rolloutOf(job),
		After: waitOf(c, job), Halted: job.Halted, OutputBytes: job.OutputBytes(),
		Owner: job.Spec.Owner, Band: cell.BandOf(job.Spec.GetPriority()).String(), PerTask: job.Spec.Resources, Requested: job.Used.Resources(),
	})
}

// countUnreachable goes by machine, since a large job has far fewer of those than tasks.
func countUnreachable(c *state.Cell, job *state.Job) (count uint32) {
	for m := range job.Machines() {
		if !m.Unreachable {
			continue
		}
		for _, p := range m.Placements {
			if p.JobId == job.Id && p.Leaving == nil && !p.Stopping() && !p.Lost {
				count++
			}
		}
	}
	for _, p := range job.Leaving() {
		if !p.Stopping() && !p.Lost && c.Machine(p.Machine).Unreachable {
			count++
		}
	}
	return count
}

func jobState(job *state.Job, counts *api.TaskCounts) string {
	switch {
	case job.Stopped && job.EndedMs == 0:
		return Stopping
	case job.Stopped:
		return Stopped
	case job.EndedMs != 0 && job.After.GetSkipped():
		return Skipped
	case job.EndedMs != 0 && job.Waits():
		return Cancelled
	case job.EndedMs != 0 && counts.Failed > 0:
		return Failed
	case job.EndedMs != 0:
		return Succeeded
	case counts.Pending+counts.Queued > 0 && counts.Starting+counts.Running == 0:
		return Pending
	}
	return Running
}

func failureOf(job *state.Job, counts *api.TaskCounts) *api.TaskFailure {
	if first := job.FirstFailure; first != nil && counts.Failed > 0 {
		return &api.TaskFailure{Task: cell.TaskName(job.Name, first.Index), ExitCode: first.Exit.Code, Reason: first.Exit.Reason}
	}
	if job.IsBatch() || job.Placed.Exiting == 0 {
		return nil
	}
	var worst *cell.Placement
	for p := range job.Placements() {
		exits := p.Progress.GetQuickExits()
		if p.Stopping() || p.Lost || job.Outdated(p) || exits == 0 {
			continue
		}
		if worst == nil || exits > worst.Progress.QuickExits || exits == worst.Progress.QuickExits && p.Index < worst.Index {
			worst = p
		}
	}
	failure := &api.TaskFailure{Task: cell.TaskName(job.Name, worst.Index), QuickExits: worst.Progress.QuickExits}
	if exit := worst.Progress.Exit; exit != nil {
		failure.ExitCode, failure.Reason = exit.Code, exit.Reason
	}
	return failure
}

// Token describes a token.
func Token(token *state.Token) *api.TokenStatus {
	return &api.TokenStatus{Id: token.Id, Kind: token.Kind, Creator: token.Creator, User: token.User, Expires: timestamp(token.ExpiresMs)}
}

// sentences joins the phrases that are not empty.
func sentences(phrases ...string) string {
	var kept []string
	for _, phrase := range phrases {
		if phrase != "" {
			kept = append(kept, phrase)
		}
	}
	return strings.Join(kept, "; ")
}
