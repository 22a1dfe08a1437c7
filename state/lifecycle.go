package state

import (
	"cmp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// FindJob is JobNamed with an error for the user.
func (c *Cell) FindJob(name string) (*Job, error) {
	if job := c.jobsByName[name]; job != nil {
		return job, nil
	}
	return nil, status.Errorf(codes.NotFound, "there is no job %s", name)
}

// OwnJob is FindJob for a user who is to change the job or see inside it.
func (c *Cell) OwnJob(user, name string) (*Job, error) {
	job, err := c.FindJob(name)
	if err == nil {
		err = c.MayActFor(user, job.Spec.Owner)
	}
	return job, err
}

// Stop takes a job down. A finished batch job that is down runs again when it is next submitted.
func (tx *Tx) Stop(name string) error {
	job, err := tx.OwnJob(tx.actor, name)
	if err == nil && !job.Stopped {
		tx.stopJob(job, "the job was taken down")
	}
	return err
}

func (tx *Tx) stopJob(job *Job, reason string) {
	tx.stopTasksFrom(job, 0, reason)
	tx.stopCron(job, reason)
	tx.releaseHolds(job)
	tx.updateJob(job, func(record *cell.Job) { record.Stopped, record.ChangedBy = true, tx.actor })
	tx.logJob("down", job, "%s", reason)
	tx.settle(job)
}

// Scale sets a job's live count, and returns the one before. Tasks that have finished stay finished.
func (tx *Tx) Scale(name string, replicas uint32) (uint32, error) {
	job, err := tx.scalable(name)
	switch {
	case err != nil:
		return 0, err
	case replicas > cell.MaxReplicas:
		return 0, status.Errorf(codes.InvalidArgument, "%d replicas is over the limit of %d", replicas, cell.MaxReplicas)
	case replicas == 0 && job.IsBatch():
		return 0, status.Errorf(codes.InvalidArgument, "a batch job needs at least one task: to stop %s, take it down", name)
	case replicas == job.Size():
		return replicas, nil
	case job.Spec.Gang:
		return 0, status.Errorf(codes.FailedPrecondition, "%s is a gang, whose tasks start together: change its replicas in its file", name)
	}
	if err := cmp.Or(checkBounds(job, replicas), tx.checkArrayScale(job, replicas)); err != nil {
		return 0, err
	}
	before := job.Size()
	return before, tx.rescale(job, replicas, "")
}

func (tx *Tx) scalable(name string) (*Job, error) {
	job, err := tx.OwnJob(tx.actor, name)
	switch {
	case err != nil:
		return nil, err
	case job.Stopped:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is down: bring it up from its file first", name)
	case job.IsCron():
		return nil, status.Errorf(codes.FailedPrecondition, "%s is a cron job: change its replicas in its file, or scale one of its runs", name)
	case job.Spec.EveryMachine:
		return nil, status.Errorf(codes.FailedPrecondition, "%s has one task on every machine that it matches: change its constraints in its file", name)
	}
	return job, nil
}

// rescale ends its event with a reason, if that is not empty. Its caller undoes it if it fails.
func (tx *Tx) rescale(job *Job, replicas uint32, because string) error {
	if err := tx.checkPool(job.Spec); err != nil && replicas > job.Size() {
		return err
	}
	before, charged := job.Size(), charges{}
	charged.note(tx.Cell, job.Spec)
	tx.releaseHolds(job)
	end, vacant := resized(job.Replicas, job.Vacant, replicas)
	tx.stopTasksFrom(job, end, "the job was scaled down")
	tx.rebind(job, replicas)
	tx.updateJob(job, func(record *cell.Job) {
		record.Replicas, record.Vacant, record.EndedMs, record.ChangedBy = end, vacant, 0, cmp.Or(tx.actor, record.ChangedBy)
	})
	tx.logJob("scaled", job, "from %d to %d%s", before, replicas, because)
	tx.settle(job)
	tx.matchJob(job)
	return tx.checkQuota(charged)
}

// stopTasksFrom stops the tasks from an index on, and forgets the past of those that wait.
func (tx *Tx) stopTasksFrom(job *Job, first uint32, reason string) {
	for _, p := range job.PlacementsByIndex() {
		if p.Index >= first {
			tx.StopPlacement(p, cell.Stop{Cause: cell.CauseJob, Reason: reason})
		}
	}
	for _, task := range sortedValues(job.tasks) {
		if task.Index >= first {
			tx.remove(taskRecord(task))
		}
	}
}

// StopPlacement orders a placement stopped. It holds its room until its borglet
// reports the end. Its task is then pending again, if the job still wants it.
func (tx *Tx) StopPlacement(p *cell.Placement, why cell.Stop) { tx.stop(p, why, false) }

func (tx *Tx) stop(p *cell.Placement, why cell.Stop, evicted bool) {
	if p = tx.machines[p.Machine].Placements[p.Id]; p.Stopping() {
		return
	}
	stopping := proto.CloneOf(p)
	stopping.StopReason, stopping.Evicted, stopping.Lost = why.Reason, evicted, false
	stopping.StopCause, stopping.StoppedBy = why.Cause, cmp.Or(why.By, tx.actor)
	tx.reviewSilence(p.Machine)
	if tx.put(placementRecord(stopping)); p.Leaving != nil {
		tx.releaseSpareHolds(tx.jobs[p.JobId])
	}
	if evicted {
		tx.logStop("evicted", stopping, why)
	}
	tx.stopInside(stopping, cell.Stop{Cause: why.Cause, Reason: "its alloc is stopping: " + why.Reason, By: why.By})
}

// settle ends a job that has nothing left to run or to stop.
func (tx *Tx) settle(job *Job) {
	if job.EndedMs != 0 || job.placed() > 0 || job.IsCron() && (!job.Stopped || len(tx.LiveRuns(job)) > 0) {
		return
	}
	succeeded, failed := job.Finished()
	switch {
	case job.Stopped, job.Halted != "" && failed == 0:
	case job.Halted != "":
		tx.logJob("failed", job, "%s", job.Halted)
	case !job.IsBatch() || succeeded+failed < job.Replicas:
		return
	case failed > 0:
		tx.logJob("failed", job, "%d of %s failed", failed, cell.Count(job.Replicas, "task"))
	default:
		tx.logJob("succeeded", job, "%s succeeded", cell.Count(succeeded, "task"))
	}
	tx.updateJob(job, func(record *cell.Job) { record.EndedMs = tx.now })
	tx.settleCronOf(job)
	tx.releaseWaiters(job)
}
