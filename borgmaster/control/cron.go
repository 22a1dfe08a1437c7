package control

import (
	"fmt"

	"borgcell/cell"
	"borgcell/state"
)

// firingsPerStep keeps midnight from holding up other commands. The rest fire in the next steps.
const firingsPerStep = 500

// runCrons starts the runs that are due.
func runCrons(tx *state.Tx) {
	now := tx.Now().UnixMilli()
	for job := tx.CronAheadOfClock(); job != nil; job = tx.CronAheadOfClock() {
		tx.UpdateCron(job, func(cron *cell.CronState) { cron.Aim(job.Spec.Cron, now) })
	}
	for _, job := range tx.UnsettledCrons() {
		if job.Cron.Restored {
			passOverRestore(tx, job)
		} else if job.Cron.NextMs == 0 || job.Cron.NextMs > now { // Or a later firing is about to take its place.
			startWaiting(tx, job)
		}
	}
	for range firingsPerStep {
		job := tx.DueCron()
		if job == nil {
			return
		}
		fireLatest(tx, job)
	}
}

// fireLatest moves a cron job past all its firings that are due, and acts on only the last.
func fireLatest(tx *state.Tx, job *state.Job) {
	now, first, schedule := tx.Now().UnixMilli(), job.Cron.NextMs, job.Spec.Cron.Schedule()
	latest, from := schedule.Latest(first, now), job.Cron.SinceMs
	repeated := job.Cron.IsSpent(latest)
	if latest != first {
		// What was passed over stays unspent, in case it is the clock that is wrong.
		from = latest
		tx.Lapse(job, cell.Lapse_MISSED, first, schedule.Latest(first, latest-1), "the cell had no master, or its clock jumped ahead")
	}
	tx.UpdateCron(job, func(cron *cell.CronState) {
		cron.Spend(from, now)
		cron.Aim(job.Spec.Cron, now)
	})
	if repeated {
		return
	}
	tx.DropWaiting(job, cell.Lapse_SKIPPED, "it was still waiting for an earlier run when the next was due")
	switch going, overlap := tx.RunsGoing(job), job.Spec.Cron.Overlap; {
	case tooLate(tx, job, latest):
		tx.Lapse(job, cell.Lapse_MISSED, latest, latest, lateness(job))
	case len(going) == 0 || overlap == cell.Cron_ALLOW:
		tx.Fire(job, latest)
	case overlap == cell.Cron_SKIP:
		tx.Lapse(job, cell.Lapse_SKIPPED, latest, latest, going[0]+" was still going")
	default:
		tx.UpdateCron(job, func(cron *cell.CronState) { cron.WaitingMs = latest })
		if overlap == cell.Cron_REPLACE {
			tx.StopRuns(job, "the firing of "+job.Spec.Cron.Rules.Format(latest)+" replaces it")
			startWaiting(tx, job)
		}
	}
}

func startWaiting(tx *state.Tx, job *state.Job) {
	switch waiting := job.Cron.WaitingMs; {
	case tooLate(tx, job, waiting):
		tx.DropWaiting(job, cell.Lapse_MISSED, lateness(job))
	case job.Spec.Cron.Overlap == cell.Cron_ALLOW || len(tx.RunsGoing(job)) == 0:
		tx.UpdateCron(job, func(cron *cell.CronState) { cron.WaitingMs = 0 })
		tx.Fire(job, waiting)
	}
}

func tooLate(tx *state.Tx, job *state.Job, scheduled int64) bool {
	limit := job.Spec.Cron.MaxDelay
	return limit != nil && tx.Now().UnixMilli()-scheduled > limit.AsDuration().Milliseconds()
}

func lateness(job *state.Job) string {
	return fmt.Sprintf("it could not start within its max_delay of %s", cell.FormatDuration(job.Spec.Cron.MaxDelay.AsDuration()))
}

// passOverRestore catches up on nothing. Any firing since the backup may have run, and nobody can say which.
func passOverRestore(tx *state.Tx, job *state.Job) {
	const reason = "it may have run after the backup that the cell was restored from"
	now, first := tx.Now().UnixMilli(), job.Cron.NextMs
	if tx.DropWaiting(job, cell.Lapse_UNKNOWN, reason); first != 0 && first <= now {
		tx.Lapse(job, cell.Lapse_UNKNOWN, first, job.Spec.Cron.Schedule().Latest(first, now), reason)
	}
	tx.UpdateCron(job, func(cron *cell.CronState) {
		cron.Restored = false
		cron.Spend(cron.SinceMs, now)
		cron.Aim(job.Spec.Cron, now)
	})
}
