package operate

import (
	"fmt"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
)

const (
	// A service that exits at once is running for a moment, so it must stay up this long to count.
	steadyTime = time.Second
)

// A verdict is what one status says about a goal. The zero verdict is "not yet".
type verdict struct {
	// reached is the sentence that says so.
	reached string
	// hold is how long the goal must stay reached, with no restart, to count.
	hold time.Duration
	// failure says why the goal cannot be reached.
	failure error
	// news is said once, while the goal is not reached.
	news string
}

// A goal judges the statuses of one job as they arrive.
type goal func(job *api.JobStatus) verdict

// Stage is how far a job can be waited for.
type Stage string

// The stages, earliest first.
const (
	Placed  Stage = "placed"
	Running Stage = "running"
	Done    Stage = "done"
	// Usual is Done for a batch job and Running for a service or an alloc set.
	Usual Stage = ""
)

func (stage Stage) goal(job *api.JobStatus) verdict {
	counts := job.GetTasks()
	switch endless := job.Kind != "batch"; {
	case endless && stage == Done && IsDown(job):
		return stopped(job)
	case IsDown(job):
		return verdict{failure: fmt.Errorf("%s has been stopped", job.Name)}
	case job.Cron != nil:
		return registered(job, stage)
	case job.Kind == "alloc_set" && stage == Done:
		return verdict{failure: fmt.Errorf("%s is an alloc set, so it is never done", job.Name)}
	case endless && stage == Done:
		return verdict{failure: fmt.Errorf("%s is a service, so it is never done", job.Name)}
	case job.After != nil:
		return whileWaiting(job)
	case job.Rollout.GetState() == "failed":
		return verdict{failure: rolloutFailure(job)}
	case stage == Placed:
		if counts.GetPending() == 0 && counts.GetOutdated() == 0 && placedTasks(counts) >= job.Replicas {
			return verdict{reached: fmt.Sprintf("%s is placed: %s.", job.Name, Summary(job))}
		}
	case job.State == "succeeded":
		return verdict{reached: fmt.Sprintf("%s succeeded: %s in %s.", job.Name, cell.Count(job.Replicas, "task"), RunTime(job))}
	case job.State == "failed", stage == Running && counts.GetFailed() > 0:
		return verdict{failure: batchFailure(job)}
	case endless || stage == Running:
		if counts.GetRunning()+counts.GetSucceeded() == job.Replicas && counts.GetOutdated()+counts.GetStopping()+awaitedMachines(job)+counts.GetUnready() == 0 && !Unfinished(job) {
			return verdict{reached: fmt.Sprintf("%s is up: %s.", job.Name, Summary(job))}
		}
	}
	return verdict{}
}

// awaitedMachines leaves out those of an every_machine job, since in a large cell some machine is always unreachable.
func awaitedMachines(job *api.JobStatus) uint32 {
	if job.EveryMachine {
		return 0
	}
	return job.GetTasks().GetUnreachable()
}

func placedTasks(c *api.TaskCounts) uint32 {
	return c.GetQueued() + c.GetStarting() + c.GetRunning() + c.GetSucceeded() + c.GetFailed()
}

// IsDown reports whether the job has been told to stop.
func IsDown(job *api.JobStatus) bool { return job.State == "stopping" || job.State == "stopped" }

func stopped(job *api.JobStatus) verdict {
	switch job.State {
	case "stopping":
		return verdict{}
	case "stopped":
		return verdict{reached: job.Name + " is stopped."}
	case "cancelled", "skipped":
		return verdict{reached: fmt.Sprintf("%s had already been %s.", job.Name, job.State)}
	case "succeeded", "failed":
		return verdict{reached: fmt.Sprintf("%s had already %s.", job.Name, job.State)}
	}
	return verdict{failure: fmt.Errorf("%s has been submitted again since it was stopped", job.Name)}
}

func goalsOf(changes []*api.JobChange) map[string]goal {
	goals := map[string]goal{}
	for _, change := range changes {
		switch change.Action {
		case api.JobChange_ORPHAN:
		case api.JobChange_PRUNE:
			goals[change.Name] = stopped
		default:
			goals[change.Name] = rolledOut(change)
		}
	}
	return goals
}

// submitted is the goal of `up`, which unlike `wait` must tell whether a service works.
func submitted(unchanged bool) goal {
	return func(job *api.JobStatus) verdict {
		asFound := unchanged
		unchanged = false
		v := Usual.goal(job)
		switch {
		case job.After != nil:
		case job.Kind == "batch":
			if asFound && job.Ended != nil && !IsDown(job) {
				return earlierResult(job, v)
			}
		case v.reached != "":
			if !asFound && job.Replicas > 0 && job.Kind == "service" {
				v.hold = steadyTime
			}
		case v.failure == nil:
			v.failure = crashLoop(job)
		}
		return v
	}
}

func earlierResult(job *api.JobStatus, v verdict) verdict {
	note := fmt.Sprintf("It ran at %s, and is unchanged. To run it again: borgcfg rerun %s", console.Moment(job.Submitted.AsTime()), job.Name)
	if v.failure != nil {
		return verdict{failure: fmt.Errorf("%w\n%s", v.failure, note)}
	}
	return verdict{reached: v.reached + " " + note}
}

// crashLoop returns an error if a task of the service's latest version keeps exiting.
func crashLoop(job *api.JobStatus) error {
	failure := job.GetFailure()
	if failure.GetQuickExits() < cell.CrashLoopExits {
		return nil
	}
	return fmt.Errorf("%s is not coming up: %s ended quickly %d times in a row: %s\nThe cell keeps restarting it. Its output: borgcfg logs %s",
		job.Name, failure.Task, failure.QuickExits, console.Escape(failure.Reason), failure.Task)
}

func batchFailure(job *api.JobStatus) error {
	failure := job.GetFailure()
	if failure == nil {
		return fmt.Errorf("%s failed: %s", job.Name, Summary(job))
	}
	var rest string
	if job.Halted != "" {
		rest = fmt.Sprintf("\nThe rest were given up: %s. To go on: borgcfg rerun --failed %s", job.Halted, job.Name)
	}
	return fmt.Errorf("%s failed: %d of %s; first %s: %s\nIts output: borgcfg logs %s%s",
		job.Name, job.GetTasks().GetFailed(), cell.Count(job.Replicas, "task"), failure.Task, console.Escape(failure.Reason), failure.Task, rest)
}

// RunTime writes how long a job that has ended took.
func RunTime(job *api.JobStatus) string {
	return console.Span(job.Ended.AsTime().Sub(job.Submitted.AsTime()))
}

// Summary says where a job's tasks stand, as in "2 of 3 running, 1 pending".
func Summary(job *api.JobStatus) string {
	if job.Cron != nil {
		return cronSummary(job.Cron)
	}
	counts := job.GetTasks()
	lead := "running"
	if job.Kind == "batch" {
		lead = "succeeded"
	}
	parts := []string{""}
	for _, part := range []struct {
		word  string
		count uint32
	}{
		{"succeeded", counts.GetSucceeded()}, {"failed", counts.GetFailed()}, {"running", counts.GetRunning()},
		{"starting", counts.GetStarting()}, {"stopping", counts.GetStopping()}, {"queued", counts.GetQueued()}, {"pending", counts.GetPending()},
		{"not healthy", counts.GetUnready()}, {"outdated", counts.GetOutdated()}, {"being replaced", counts.GetReplacing()}, {"unreachable", counts.GetUnreachable()},
	} {
		if part.word == lead {
			parts[0] = fmt.Sprintf("%d of %d %s", part.count, job.Replicas, lead)
		} else if part.count > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", part.count, part.word))
		}
	}
	if restarts := counts.GetRestarts(); restarts > 0 {
		parts = append(parts, cell.Count(restarts, "restart"))
	}
	return strings.Join(parts, ", ")
}
