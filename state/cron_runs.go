package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// Fire starts the run of a firing, or records why that is refused.
func (tx *Tx) Fire(job *Job, scheduled int64) {
	err := tx.Run("", func(tx *Tx) error {
		return tx.startCronRun(job, cell.RunName(job.Spec.Name, scheduled, false), &cell.CronRun{Job: job.Name, ScheduledMs: scheduled})
	})
	if err != nil {
		tx.Lapse(job, cell.Lapse_REFUSED, scheduled, scheduled, gist(status.Convert(err).Message()))
	}
}

// gist makes one line of a refusal, from its headline and the figures indented below that. The advice after them is left out.
func gist(refusal string) string {
	lines := strings.Split(refusal, "\n")
	parts := lines[:1]
	for _, line := range lines[1:] {
		if !strings.HasPrefix(line, " ") {
			break
		}
		parts = append(parts, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(parts, "; ")
}

// Trigger starts a run by hand, and returns its name. The run takes at for its scheduled time, and no firing is affected.
func (tx *Tx) Trigger(name string, at time.Time) (string, error) {
	job, err := tx.OwnJob(tx.actor, name)
	switch {
	case err != nil:
		return "", err
	case job.Run != nil:
		return "", status.Errorf(codes.FailedPrecondition, "%s is a run: name its cron job, %s", name, job.Run.Job)
	case !job.IsCron():
		return "", status.Errorf(codes.FailedPrecondition, "%s is not a cron job", name)
	case job.Stopped:
		return "", status.Errorf(codes.FailedPrecondition, "%s is down: bring it up from its file first", name)
	case tx.Paused():
		return "", status.Errorf(codes.FailedPrecondition, "the cell was just restored, and cannot tell whether %s is running until its machines have reported", name)
	}
	if going := tx.RunsGoing(job); len(going) > 0 && job.Spec.Cron.Overlap != cell.Cron_ALLOW {
		return "", status.Errorf(codes.FailedPrecondition, "%s is still going, and the runs of %s may not overlap: wait for it, or take it down", going[0], name)
	}
	named := tx.now
	for tx.jobsByName[cell.RunName(name, named, true)] != nil {
		named += time.Second.Milliseconds()
	}
	run := &cell.CronRun{Job: name, ScheduledMs: at.Truncate(time.Second).UnixMilli(), ByHand: true}
	return cell.RunName(name, named, true), tx.startCronRun(job, cell.RunName(job.Spec.Name, named, true), run)
}

// startCronRun admits a run as Submit would.
func (tx *Tx) startCronRun(job *Job, name string, run *cell.CronRun) error {
	spec, scheduled := proto.CloneOf(job.Spec), job.Spec.Cron.Rules.Format(run.ScheduledMs)
	spec.Name, spec.Cron = name, nil
	spec.Env = map[string]string{"BORG_CRON_JOB": job.Name, "BORG_CRON_TIME": scheduled, "BORG_CRON_UNIX": strconv.FormatInt(run.ScheduledMs/1000, 10)}
	maps.Copy(spec.Env, job.Spec.Env)
	if tx.jobsByName[spec.JobName()] != nil {
		return status.Errorf(codes.AlreadyExists, "there is already a job called %s", spec.JobName())
	} else if len(tx.RunsGoing(job)) >= cell.MaxLiveRuns {
		return status.Errorf(codes.ResourceExhausted, "%d runs of %s are still going, which is the limit", cell.MaxLiveRuns, job.Name)
	}
	tx.forgetOldRuns(job)
	charged := charges{}
	charged.note(tx.Cell, spec)
	tx.logJob("fired", job, "%s, for %s", spec.JobName(), scheduled)
	started := tx.startRun(nil, spec, "")
	tx.updateJob(started, func(record *cell.Job) { record.Run = run })
	tx.matchJob(started)
	return cmp.Or(tx.checkPool(spec), tx.checkAllocs([]*cell.JobSpec{spec}), tx.checkQuota(charged))
}

// StopRuns takes down those of a cron job's runs that are going.
func (tx *Tx) StopRuns(job *Job, reason string) {
	for _, run := range tx.LiveRuns(job) {
		if !run.Stopped {
			tx.stopJob(run, reason)
		}
	}
}

// stopCron does nothing to any other job.
func (tx *Tx) stopCron(job *Job, reason string) {
	tx.DropWaiting(job, cell.Lapse_SKIPPED, reason)
	tx.StopRuns(job, reason)
}

// settleCronOf lets a cron job that is down end with its last run.
func (tx *Tx) settleCronOf(ended *Job) {
	if job := tx.jobsByName[ended.Run.GetJob()]; job != nil && job.IsCron() {
		tx.settle(job)
	}
}

// forgetOldRuns keeps them from crowding out every other job's result. The latest that failed stays.
func (tx *Tx) forgetOldRuns(job *Job) {
	kept, failureKept := uint32(0), false
	for _, run := range slices.Backward(tx.Runs(job)) {
		switch failed := run.results.failed > 0; {
		case run.EndedMs == 0:
		case kept < job.Spec.Cron.GetKeep() || failed && !failureKept:
			kept, failureKept = kept+1, failureKept || failed
		default:
			tx.removeJob(run)
		}
	}
}

func (c *Cell) verifyCrons(rebuilt *Cell) error {
	summary := func(c *Cell) string {
		return fmt.Sprint(c.cronsByTime.Len(), c.cronsByStart.Len(), len(c.unsettledCrons), len(c.runs))
	}
	if got, want := summary(c), summary(rebuilt); got != want {
		return fmt.Errorf("the indexes of cron jobs count %s, and should count %s", got, want)
	}
	for _, job := range c.jobs {
		switch live := c.LiveRuns(job); {
		case job.IsCron() != (job.Spec.Cron != nil) || job.IsCron() && job.Replicas+uint32(len(job.placements)) > 0:
			return fmt.Errorf("%s is only partly a cron job", job.Name)
		case len(c.runs[job.Name]) != len(rebuilt.runs[job.Name]):
			return fmt.Errorf("the runs of %s are miscounted", job.Name)
		case job.IsCron() && job.Cron.NextMs != 0 && (job.Cron.NextMs <= job.Cron.SinceMs || job.Cron.IsSpent(job.Cron.NextMs)):
			return fmt.Errorf("%s would repeat a firing", job.Name)
		case job.IsCron() && job.Stopped && (job.Cron.WaitingMs != 0 || job.EndedMs == 0 && len(live) == 0):
			return fmt.Errorf("%s is down, and waits for nothing", job.Name)
		}
	}
	return nil
}
