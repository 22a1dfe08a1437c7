package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const (
	// A task that has run for this long is out of its crash loop.
	steadyRun = time.Minute
	// A rollout's successor, or a task's first health check, may well take this long.
	shortWait = time.Minute
	// Work below production is expected to wait, but not this long for its first task.
	longWait = time.Hour
	// A failure that is over stays a finding for this long.
	recently = cell.Day
)

type jobGatherings struct {
	*examination
	pending, crashing, unhealthy, rolloutFailed, cronFailed, batchFailed, rolloutHeld, waiting *gathering
}

func (e *examination) jobs() {
	g := jobGatherings{
		examination: e, pending: e.gather("pending_production", "job"), crashing: e.gather("crash_loop", "job"), unhealthy: e.gather("unhealthy", "job"),
		rolloutFailed: e.gather("rollout_failed", "job"), cronFailed: e.gather("cron_failed", "job"), batchFailed: e.gather("batch_failed", "job"),
		rolloutHeld: e.gather("rollout_paused", "job"), waiting: e.gather("pending_long", "job"),
	}
	var counts api.TaskCounts
	for job := range e.Cell.Jobs() {
		switch {
		case job.Stopped:
		case job.IsCron():
			g.cron(job)
		case job.IsBatch() && !job.Active():
			g.batch(job)
		default:
			views.Count(e.Cell, job, &counts)
			if g.unplaced(job, counts.Pending); job.IsBatch() {
				g.batch(job)
			} else {
				g.service(job)
				g.rollout(job)
			}
		}
	}
}

func isProd(job *state.Job) bool { return cell.IsProd(job.Spec.GetPriority()) }

// harm is critical for a production service that nothing serves.
func harm(job *state.Job) severity {
	return severe(isProd(job) && !job.IsBatch() && job.Placed.Serving == 0, critical, warning)
}

// rank puts a higher priority first, and then more tasks.
func rank(job *state.Job, tasks int) int64 { return int64(job.Spec.GetPriority())<<24 + int64(tasks) }

func (g *jobGatherings) unplaced(job *state.Job, pending uint32) {
	switch {
	case pending == 0 && isProd(job) && job.Pending() > 0:
		g.unreplaced(job)
	case pending == 0 || job.Waits() || job.Spec.MaxParallel > 0 && job.Startable() == 0:
	case isProd(job):
		g.pending.add(harm(job), job.Name, rank(job, int(pending)), func() (string, string) {
			return fmt.Sprintf("%s is production, and has %d of %s pending", job.Name, pending, cell.Count(job.Size(), "task")), "borgcfg why " + job.Name
		})
	case pending == job.Size() && job.Displaced() == 0 && g.since(job.SubmittedMs) > longWait:
		g.waiting.add(notice, job.Name, -job.SubmittedMs, func() (string, string) {
			return fmt.Sprintf("%s has not started, %s after it was submitted", job.Name, g.span(job.SubmittedMs)), "borgcfg why " + job.Name
		})
	}
}

// unreplaced is for tasks that serve on while their successors are pending. Those of a drain are that one's trouble.
func (g *jobGatherings) unreplaced(job *state.Job) {
	tasks, sinceMs := 0, g.Now.UnixMilli()
	for _, p := range job.Leaving() {
		if successor, _ := job.Pair(p.Index); successor == nil && !p.Stopping() && p.Leaving.Cause != cell.CauseDrain {
			tasks, sinceMs = tasks+1, min(sinceMs, p.Leaving.SinceMs)
		}
	}
	if g.since(sinceMs) >= shortWait {
		g.pending.add(warning, job.Name, rank(job, tasks), func() (string, string) {
			return fmt.Sprintf("%s is production, and has waited %s for room to replace %s", job.Name, g.span(sinceMs), cell.Count(tasks, "task")), "borgcfg why " + job.Name
		})
	}
}

// find returns one of the job's live placements that is in some trouble. With first, it is that of the lowest index, which takes longer.
func find(job *state.Job, first bool, troubled func(*cell.Placement) bool) (found *cell.Placement) {
	for p := range job.Placements() {
		if !p.Stopping() && !p.Lost && (found == nil || p.Index < found.Index) && troubled(p) {
			if found = p; !first {
				break
			}
		}
	}
	return found
}

func (g *jobGatherings) crashes(p *cell.Placement) bool {
	progress := p.Progress
	return progress.GetQuickExits() >= cell.CrashLoopExits && (progress.Phase != cell.Progress_RUNNING || g.since(progress.StartedMs) < steadyRun)
}

// failsCheck gives a launch all of its start_within to pass, unless no task of the job serves meanwhile.
func (g *jobGatherings) failsCheck(job *state.Job) func(*cell.Placement) bool {
	patience := job.Spec.Health.GetStartWithin().AsDuration()
	if job.Placed.Serving == 0 {
		patience = min(patience, shortWait)
	}
	return func(p *cell.Placement) bool {
		progress := p.Progress
		overdue := progress.GetPhase() == cell.Progress_RUNNING && g.since(progress.StartedMs) >= patience
		return !p.Serving() && (overdue || progress.HealthState() == cell.Unhealthy || progress.GetUnhealthyExits() > 0)
	}
}

func (g *jobGatherings) service(job *state.Job) {
	placed := job.Placed
	if placed.Exiting > 0 && find(job, false, g.crashes) != nil {
		g.crashing.add(severe(isProd(job) && placed.Exiting >= int(job.Size()), critical, harm(job)), job.Name, rank(job, placed.Exiting), func() (string, string) {
			p, command := find(job, true, g.crashes), "borgcfg status "+job.Name
			task := cell.TaskName(job.Name, p.Index)
			if g.Cell.MayActFor(g.User, job.Spec.Owner) == nil && !g.Cell.Machine(p.Machine).Unreachable {
				command = "borgcfg logs " + task
			}
			return fmt.Sprintf("%s has ended quickly %d times in a row: %s", task, p.Progress.QuickExits, brief(p.Progress.Exit.GetReason())), command
		})
	} else if unready := placed.Starting + placed.Running - placed.Serving; unready > 0 && job.Spec.Health != nil && find(job, false, g.failsCheck(job)) != nil {
		g.unhealthy.add(harm(job), job.Name, rank(job, unready), func() (string, string) {
			p := find(job, true, g.failsCheck(job))
			saw := cmp.Or(p.Progress.Health.GetSaw(), p.Progress.Exit.GetReason(), "it has not passed yet")
			return fmt.Sprintf("%s fails its health check, and %d of %s serve: %s", cell.TaskName(job.Name, p.Index), placed.Serving, cell.Count(job.Size(), "task"), brief(saw)),
				"borgcfg status " + job.Name
		})
	}
}

func (g *jobGatherings) rollout(job *state.Job) {
	add := func(to *gathering, level severity, sentence func() string) {
		to.add(level, job.Name, rank(job, 0), func() (string, string) { return sentence(), "borgcfg status " + job.Name })
	}
	switch rollout := job.Rollout; {
	case rollout == nil:
	case rollout.State == cell.Rollout_FAILED:
		add(g.rolloutFailed, harm(job), func() string {
			return fmt.Sprintf("%s is stuck, since %s failed: %s", job.Name, job.RolloutName(), brief(rollout.Failure))
		})
	case rollout.Failure != "" && g.since(rollout.ProgressMs) < recently:
		add(g.rolloutFailed, severe(rollout.State == cell.Rollout_DONE, notice, warning), func() string {
			return fmt.Sprintf("A rollout of %s failed, and was undone: %s", job.Name, brief(rollout.Failure))
		})
	case rollout.State == cell.Rollout_PAUSED:
		add(g.rolloutHeld, severe(g.since(rollout.ProgressMs) > recently, warning, notice), func() string {
			return fmt.Sprintf("%s has had %s paused for %s", job.Name, job.RolloutName(), g.span(rollout.ProgressMs))
		})
	case rollout.State == cell.Rollout_CANARY && job.Spec.Update.GetPromoteAfter() == nil:
		add(g.rolloutHeld, severe(g.since(rollout.ProgressMs) > recently, warning, notice), func() string {
			return fmt.Sprintf("The canaries of %s have waited %s to be promoted", job.Name, g.span(rollout.ProgressMs))
		})
	}
}

// failure says how a batch job's first task to fail did.
func failure(job *state.Job) string {
	_, failed := job.Finished()
	return fmt.Sprintf("%d of %s failed: %s", failed, cell.Count(job.Size(), "task"), brief(job.FirstFailure.GetExit().GetReason()))
}

// batch leaves the runs of a cron job to that.
func (g *jobGatherings) batch(job *state.Job) {
	if _, failed := job.Finished(); failed > 0 && job.Run == nil && (job.EndedMs == 0 || g.since(job.EndedMs) < recently) {
		g.batchFailed.add(severe(isProd(job), warning, notice), job.Name, cmp.Or(job.EndedMs, g.Now.UnixMilli()), func() (string, string) {
			return fmt.Sprintf("In %s, %s", job.Name, failure(job)), "borgcfg status " + job.Name
		})
	}
}

// cron goes by the latest firing that has a result.
func (g *jobGatherings) cron(job *state.Job) {
	runs := g.Cell.Runs(job)
	if lapses := job.Cron.GetLapses(); len(lapses) > 0 {
		lapse := lapses[len(lapses)-1]
		if latest := len(runs) == 0 || runs[len(runs)-1].Id <= lapse.AfterRun; latest && (lapse.Kind == cell.Lapse_MISSED || lapse.Kind == cell.Lapse_REFUSED) {
			g.cronFailed.add(warning, job.Name, lapse.Firings.LastMs, func() (string, string) {
				return fmt.Sprintf("The last firing of %s was %s: %s", job.Name, lapse.Kind.Word(), brief(lapse.Reason)), "borgcfg status " + job.Name
			})
			return
		}
	}
	for _, run := range slices.Backward(runs) {
		if run.EndedMs == 0 || run.Stopped {
			continue
		}
		if _, failed := run.Finished(); failed > 0 {
			g.cronFailed.add(warning, job.Name, run.EndedMs, func() (string, string) {
				return fmt.Sprintf("In the last run of %s, %s", job.Name, failure(run)), "borgcfg status " + run.Name
			})
		}
		return
	}
}
