package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
)

// GivenUp reports whether the job's unfinished tasks will not run.
func (j *Job) GivenUp() bool { return j.Stopped || j.Halted != "" }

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
	return slices.DeleteFunc(jobSet(c.byInput[job.Name]).sorted(), (*Job).Waits)
}
