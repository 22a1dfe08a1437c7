package views

import (
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// The states of a cron job that has no run going, and of a firing that waits for one.
const (
	Scheduled = "scheduled"
	Paused    = "paused"
	Waiting   = "waiting"
)

const firingsAhead = 3

// addCron completes the description of a cron job, or of a run.
func addCron(c *state.Cell, job *state.Job, status *api.JobStatus) *api.JobStatus {
	if status.RunOf = job.Run.GetJob(); !job.IsCron() {
		return status
	}
	cron, schedule := job.Spec.Cron, job.Spec.Cron.Schedule()
	status.Kind = "cron"
	status.Cron = &api.CronStatus{Schedule: cron.Expression, Zone: cron.Zone, Overlap: cron.Overlap.Word(), Recent: recentFirings(c, job)}
	if !job.Active() {
		return status
	}
	for next := job.Cron.NextMs; next != 0 && len(status.Cron.Next) < firingsAhead; next = job.Cron.After(schedule, next) {
		status.Cron.Next = append(status.Cron.Next, cron.Rules.Format(next))
	}
	status.State = cronState(c, job)
	return status
}

// cronState is for a cron job that is up.
func cronState(c *state.Cell, job *state.Job) string {
	switch {
	case len(c.RunsGoing(job)) > 0:
		return Running
	case job.Spec.Cron.Paused:
		return Paused
	}
	return Scheduled
}

func recentFirings(c *state.Cell, job *state.Job) (firings []*api.FiringStatus) {
	zone, runs := job.Spec.Cron.Rules, c.Runs(job)
	for _, lapse := range job.Cron.Lapses {
		for ; len(runs) > 0 && runs[0].Id <= lapse.AfterRun; runs = runs[1:] {
			firings = append(firings, runStatus(c, zone, runs[0]))
		}
		firing := &api.FiringStatus{Scheduled: zone.Format(lapse.Firings.FirstMs), Result: lapse.Kind.Word(), Reason: lapse.Reason}
		if lapse.Firings.LastMs != lapse.Firings.FirstMs {
			firing.Through = zone.Format(lapse.Firings.LastMs)
		}
		firings = append(firings, firing)
	}
	for _, run := range runs {
		firings = append(firings, runStatus(c, zone, run))
	}
	if waiting := job.Cron.WaitingMs; waiting != 0 {
		firings = append(firings, &api.FiringStatus{Scheduled: zone.Format(waiting), Result: Waiting, Reason: "it starts when the earlier run has ended"})
	}
	return firings
}

func runStatus(c *state.Cell, zone *cell.ZoneRules, run *state.Job) *api.FiringStatus {
	status := Job(c, run)
	return &api.FiringStatus{
		Scheduled: zone.Format(run.Run.ScheduledMs), Result: status.State, Run: run.Name, ByHand: run.Run.ByHand,
		Started: status.Submitted, Ended: status.Ended, Reason: status.Failure.GetReason(),
	}
}
