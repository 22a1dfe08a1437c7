package state

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Rerun runs a batch job again, or only its tasks that have not succeeded. The jobs that had given up on it wait again.
func (tx *Tx) Rerun(name string, onlyFailed bool, reply *api.RerunReply) error {
	job, err := tx.OwnJob(tx.actor, name)
	if err == nil {
		err = checkRerun(job, onlyFailed)
	}
	if err != nil {
		return err
	}
	charged := charges{}
	charged.note(tx.Cell, job.Spec)
	// Tasks that were given up count as run again, even those that are still stopping.
	going := job.Pending() + job.inFlight()
	if job.Halted != "" {
		going = 0
	}
	switch {
	case job.Waits():
		err = tx.awaitAnew(job)
	case onlyFailed:
		tx.rerunFailed(job)
	default:
		if tx.startRun(job, job.Spec, job.Source); len(job.Spec.Bindings()) > 0 {
			err = tx.awaitAnew(job)
		}
	}
	if failure := job.After.GetFailure(); err == nil && failure != "" {
		err = status.Errorf(codes.FailedPrecondition, "%s cannot start, since %s: rerun what it waits for, which revives it", name, failure)
	}
	if err != nil {
		return err
	}
	reply.Job, reply.Tasks = name, job.Pending()+job.inFlight()-going
	tx.logJob("rerun", job, "%s", cell.Count(reply.Tasks, "task"))
	tx.matchJob(job)
	reply.Revived = tx.reviveWaiters(job, charged)
	return tx.checkLimits(job.Spec, charged)
}

func checkRerun(job *Job, onlyFailed bool) error {
	var obstacle string
	switch _, failed := job.Finished(); {
	case !job.IsBatch():
		obstacle = "is not a batch job: see borgcfg restart"
	case job.IsCron():
		obstacle = "is a cron job: see borgcfg trigger"
	case job.Run != nil && !onlyFailed:
		obstacle = "is a run of a cron job: pass --failed, or see borgcfg trigger"
	case job.Stopped:
		obstacle = "is down: bring it up from its file"
	case job.EndedMs == 0 && (!onlyFailed || job.Spec.Gang):
		obstacle = "has not ended: wait for it, or take it down"
	case onlyFailed && failed == 0 && job.Halted == "":
		obstacle = "has no failed tasks"
	default:
		return nil
	}
	return status.Errorf(codes.FailedPrecondition, "%s %s", job.Name, obstacle)
}

func (tx *Tx) rerunFailed(job *Job) {
	if job.Spec.Gang {
		tx.dropSuccesses(job)
	}
	for _, block := range sortedValues(job.results.byBlock) {
		if len(block.Failed)+len(block.Rerun) > 0 {
			tx.updateResults(job, block.Block*resultsBlock, func(r *cell.Results) { r.Rerun, r.Failed = r.Failed, nil })
		}
	}
	tx.updateJob(job, func(record *cell.Job) {
		record.RerunAttempts, record.FirstFailure, record.Halted, record.EndedMs, record.ChangedBy = record.FailedAttempts, nil, "", 0, tx.actor
		if job.Spec.Gang {
			record.GangPast = &cell.Past{Attempts: record.GangPast.GetAttempts()}
		}
	})
}

// reviveWaiters binds anew all that wait on a job, however indirectly, and returns those that had given up.
// It leaves out other owners' jobs that the user could not rerun.
func (tx *Tx) reviveWaiters(start *Job, charged charges) (revived []string) {
	found, names := jobSet{start: {}}, []string{start.Name}
	for next := 0; next < len(names); next++ {
		for _, job := range jobSet(tx.waiters[names[next]]).sorted() {
			if _, seen := found[job]; !seen && !job.Stopped && tx.MayActFor(tx.actor, job.Spec.Owner) == nil {
				charged.note(tx.Cell, job.Spec)
				found[job], names = struct{}{}, append(names, job.Name)
			}
		}
	}
	order, _ := cell.InOrder(names[1:], func(name string) *cell.JobSpec {
		if _, waits := found[tx.jobsByName[name]]; waits && name != start.Name {
			return tx.jobsByName[name].nextSpec()
		}
		return nil
	})
	for _, name := range order {
		job := tx.jobsByName[name]
		if _, waits := found[job]; !waits || job == start || !unmet(job.After) {
			continue
		}
		hadGivenUp := job.After.Failure != ""
		if tx.Try(func() bool { return tx.awaitAnew(job) == nil && job.After.GetFailure() == "" }) && hadGivenUp {
			tx.logJob("revived", job, "%s runs again", start.Name)
			revived = append(revived, name)
		}
	}
	return revived
}
