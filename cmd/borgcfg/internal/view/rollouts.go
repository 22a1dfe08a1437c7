package view

import (
	"fmt"
	"slices"
	"strings"

	"borgcell/cell/api"
	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

// Versions makes the table of `get versions`, from versions in order.
func Versions(versions []*api.VersionStatus) *Table {
	return tableOf(versions, func(version *api.VersionStatus) []string {
		var notes, changed []string
		if version.Current {
			notes = append(notes, "current")
		}
		if version.Restores != 0 {
			notes = append(notes, fmt.Sprintf("rollback to %d", version.Restores))
		}
		if version.Failure != "" {
			notes = append(notes, "failed: "+version.Failure)
		}
		if i := slices.Index(versions, version); i > 0 && versions[i-1].Version == version.Version-1 {
			for _, d := range jobfile.Compare(versions[i-1].Spec, version.Spec) {
				changed = append(changed, d.Field)
			}
		}
		return []string{fmt.Sprint(version.Version), age(version.Submitted), version.SubmittedBy, unlessZero(version.Tasks), strings.Join(slices.Compact(changed), ","), strings.Join(notes, "; ")}
	}, "VERSION", "AGE", "BY", "TASKS", "CHANGED", "NOTES")
}

// withOthers gives a row of its own to the second placement of each task that is being replaced.
func withOthers(tasks []*api.TaskStatus) []*api.TaskStatus {
	rows := make([]*api.TaskStatus, 0, len(tasks))
	for _, task := range tasks {
		if rows = append(rows, task); task.Other != nil {
			rows = append(rows, task.Other)
		}
	}
	return rows
}

// versionIfMixed makes the cells of a column that is worth having only while some job runs two versions.
func versionIfMixed(tasks []*api.TaskStatus) func(*api.TaskStatus) string {
	jobOf := func(task *api.TaskStatus) string { return task.Name[:max(strings.LastIndex(task.Name, "/"), 0)] }
	for i := 1; i < len(tasks); i++ {
		if tasks[i].Version != tasks[i-1].Version && jobOf(tasks[i]) == jobOf(tasks[i-1]) {
			return func(task *api.TaskStatus) string { return unlessZero(task.Version) }
		}
	}
	return func(*api.TaskStatus) string { return "" }
}

// rollout adds the facts of a job's latest rollout.
func (p *page) rollout(job *api.JobStatus) {
	rollout := job.Rollout
	if rollout == nil {
		return
	}
	state := rollout.State
	if state == "canary" {
		state = "waiting to be promoted"
	}
	p.fact("Rollout", "%s: %s, begun %s", operate.RolloutName(job), state, console.Moment(rollout.Started.AsTime()))
	switch {
	case rollout.Failure == "" || rollout.State == "failed": // The explanation below says it.
	case rollout.Kind == "restart":
		p.fact("Undone", "it was called off: %s", rollout.Failure)
	default:
		p.fact("Undone", "version %d failed: %s", rollout.FailedVersion, rollout.Failure)
	}
}
