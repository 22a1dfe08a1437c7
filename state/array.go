package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

// AtMaxParallel reports whether no more of the job's tasks may be placed until one has ended.
func (j *Job) AtMaxParallel() bool {
	return j.Spec.MaxParallel > 0 && j.inFlight() >= j.Spec.MaxParallel
}

func (j *Job) inFlight() uint32 {
	return uint32(j.Placed.Starting + j.Placed.Running + j.Placed.Stopping)
}

// mayPlace reports whether the job takes another placement, if it has a pending task.
func (j *Job) mayPlace() bool { return j.Active() && !j.Waits() && !j.AtMaxParallel() }

// Startable returns how many of the pending tasks may be placed now.
func (j *Job) Startable() uint32 {
	switch {
	case !j.mayPlace():
		return 0
	case j.Spec.MaxParallel > 0:
		return min(j.Pending(), j.Spec.MaxParallel-j.inFlight())
	}
	return j.Pending()
}

// GivenUp reports whether the job's unfinished tasks will not run.
func (j *Job) GivenUp() bool { return j.Stopped || j.Halted != "" }

// PastOf returns that of a task which has no placement. It may be nil.
func (j *Job) PastOf(index uint32) *cell.Past {
	if task := j.tasks[index]; task != nil {
		return task.Past
	} else if cell.Ranges(j.results.blockOf(index).GetRerun()).Contains(index) {
		return &cell.Past{Attempts: j.RerunAttempts}
	}
	return nil
}

// failTask is for one that has no retry left.
func (tx *Tx) failTask(job *Job, ended *cell.Placement) {
	tx.updateResults(job, ended.Index, func(r *cell.Results) { r.Failed = cell.Ranges(r.Failed).With(ended.Index) })
	tx.updateJob(job, func(record *cell.Job) {
		record.FailedAttempts = max(record.FailedAttempts, ended.Attempt())
		record.FirstFailure = cmp.Or(record.FirstFailure, &cell.Failure{Index: ended.Index, Exit: ended.Progress.Exit})
	})
	if succeeded, failed := job.Finished(); job.Spec.MaxFailures != nil && failed > *job.Spec.MaxFailures && succeeded+failed < job.Replicas {
		tx.halt(job, fmt.Sprintf("%s failed, and max_failures is %d", cell.Count(failed, "task"), *job.Spec.MaxFailures))
	}
}

// halt gives up a batch job's unfinished tasks.
func (tx *Tx) halt(job *Job, reason string) {
	tx.stopTasksFrom(job, 0, reason)
	tx.releaseHolds(job)
	tx.updateJob(job, func(record *cell.Job) { record.Halted = reason })
	tx.settle(job)
}

// checkArrayScale refuses a count that the job's lines, inputs or outputs do not allow.
func (c *Cell) checkArrayScale(job *Job, replicas uint32) error {
	switch {
	case job.Halted != "":
		return status.Errorf(codes.FailedPrecondition, "%s has given up (%s): rerun it first", job.Name, job.Halted)
	case job.Spec.ForEach != nil:
		return status.Errorf(codes.FailedPrecondition, "%s has one task for each line of a file: change that", job.Name)
	case len(job.Spec.Outputs) > 0 && replicas > cell.MaxTasksWithOutputs:
		return status.Errorf(codes.InvalidArgument, "%d tasks are over the limit of %d for a job with outputs", replicas, cell.MaxTasksWithOutputs)
	}
	for output := range job.Outputs() {
		if output.Index >= replicas { // A later stage may be reading them, and would go on with only a part.
			return status.Errorf(codes.FailedPrecondition, "%s would lose outputs that it has collected: to run it anew with fewer tasks, change its file", job.Name)
		}
	}
	if readers := c.readersOf(job); len(readers) > 0 {
		return status.Errorf(codes.FailedPrecondition, "%s is reading the outputs of %s, and all its tasks must see the same: wait for it, or take it down", readers[0].Name, job.Name)
	}
	for _, input := range job.Spec.Inputs {
		if from := c.jobsByName[job.Spec.Owner+"/"+input.Job]; input.SameIndex && from != nil && replicas > from.Replicas {
			return status.Errorf(codes.FailedPrecondition, "each task of %s takes the outputs of one of %s, which has only %d", job.Name, from.Name, from.Replicas)
		}
	}
	return nil
}

// readersOf returns the jobs that have started, and take a job's outputs as inputs.
func (c *Cell) readersOf(job *Job) []*Job {
	if len(job.outputs.byIndex) == 0 {
		return nil
	}
	readers := jobSet{}
	for _, other := range c.jobs {
		takes := slices.ContainsFunc(other.Spec.Inputs, func(input *cell.Input) bool { return input.Job == job.Spec.Name })
		if takes && other.Spec.Owner == job.Spec.Owner && other.Active() && !other.Waits() {
			readers[other] = struct{}{}
		}
	}
	return readers.sorted()
}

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
