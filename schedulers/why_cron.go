package schedulers

import (
	"fmt"
	"time"

	"borgcell/cell/api"
	"borgcell/state"
)

// explainCron is for a cron job that is up. What holds up a run is what its owner wants to know.
func explainCron(c *state.Cell, job *state.Job, now time.Time) *api.Explanation {
	for _, run := range c.LiveRuns(job) {
		if explanation := Explain(c, run, now); explanation.Pending > 0 {
			return explanation
		}
	}
	zone, summary := job.Spec.Cron.Rules, job.Name+" is a cron job, and is paused."
	if c.Paused() {
		summary = job.Name + " is a cron job, and does not fire until the restored cell has heard from its machines."
	} else if job.Cron.NextMs != 0 {
		summary = fmt.Sprintf("%s is a cron job, and next fires at %s.", job.Name, zone.Format(job.Cron.NextMs))
	}
	if going := c.RunsGoing(job); len(going) > 0 {
		summary += fmt.Sprintf(" Its run %s is going.", going[0])
	}
	if lapses, runs := job.Cron.Lapses, c.Runs(job); len(lapses) > 0 {
		if last := lapses[len(lapses)-1]; len(runs) == 0 || runs[len(runs)-1].Id <= last.AfterRun {
			summary += fmt.Sprintf(" The firing of %s started no run: %s", zone.Format(last.Firings.LastMs), last.Reason)
		}
	}
	return &api.Explanation{Job: job.Name, Machines: uint32(c.MachineCount()), Summary: summary}
}
