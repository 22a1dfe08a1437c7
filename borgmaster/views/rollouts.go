package views

import (
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/borgmaster/control"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

func rolloutOf(job *state.Job) *api.RolloutStatus {
	rollout := job.Rollout
	if rollout == nil || !job.Active() {
		return nil
	}
	status := &api.RolloutStatus{
		Kind: rollout.Kind.Word(), State: strings.ToLower(rollout.State.String()), Started: timestamp(rollout.StartedMs),
		Failure: rollout.Failure, FailedVersion: rollout.FailedVersion, Restores: rollout.Restores,
	}
	switch after := job.Spec.Update.GetPromoteAfter(); {
	case rollout.State == cell.Rollout_ROLLING:
		status.Deadline = timestamppb.New(control.Deadline(job))
	case rollout.State == cell.Rollout_CANARY && after != nil:
		status.Promotes = timestamp(rollout.ProgressMs + after.AsDuration().Milliseconds())
	}
	return status
}

// countPairsOnce corrects counts of placements, so that a task that is being replaced counts by the placement that it is shown with.
func countPairsOnce(job *state.Job, counts *api.TaskCounts) {
	for _, leaving := range job.Leaving() {
		if counts.Replacing++; job.Placement(leaving.Index).Lost { // It is shown as pending.
			counts.Pending++
		}
		switch hidden := otherPlacement(job, leaving.Index); {
		case hidden == nil || hidden.Lost:
			if job.HasTask(leaving.Index) && (!leaving.Stopping() || job.Task(leaving.Index).GetNotBeforeMs() != 0) {
				counts.Pending--
			}
		case hidden.Stopping():
			counts.Stopping--
		case hidden.Progress.GetPhase() == cell.Progress_RUNNING:
			if counts.Running--; !hidden.Serving() {
				counts.Unready--
			}
		default:
			counts.Starting--
		}
	}
}

// otherPlacement returns the one of a task's two placements that Placement does not, or nil.
func otherPlacement(job *state.Job, index uint32) *cell.Placement {
	staying, leaving := job.Pair(index)
	if job.Placement(index) == staying {
		return leaving
	}
	return staying
}

// Versions describes those that a service keeps, oldest first.
func Versions(c *state.Cell, job *state.Job) []*api.VersionStatus {
	var versions []*api.VersionStatus
	for _, kept := range job.Kept {
		spec, placements := c.KeptSpec(job, kept.Number)
		versions = append(versions, &api.VersionStatus{
			Name: job.Name, Version: kept.Number, Submitted: timestamp(kept.SubmittedMs), SubmittedBy: kept.SubmittedBy,
			Current: kept.Number == job.Version, Tasks: uint32(placements), Restores: kept.Restores, Failure: kept.Failure, Spec: spec,
		})
	}
	return versions
}
