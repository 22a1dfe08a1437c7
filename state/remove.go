package state

import (
	"cmp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
)

// RemoveTasks scales a service down by chosen tasks, and returns its live count from before. The
// rest keep their indexes, so those of the removed are vacant until the service next grows.
func (tx *Tx) RemoveTasks(name string, indexes []uint32) (uint32, error) {
	job, err := tx.scalable(name)
	if err != nil {
		return 0, err
	}
	if job.Spec.Kind != cell.JobSpec_SERVICE {
		return 0, status.Errorf(codes.FailedPrecondition, "only a service can lose chosen tasks, and %s is defined with %s()", name, job.Spec.Kind.Word())
	}
	before, vacant := job.Size(), cell.Ranges(job.Vacant)
	indexes = slices.Compact(slices.Sorted(slices.Values(indexes)))
	for _, index := range indexes {
		if !job.HasTask(index) {
			return 0, status.Errorf(codes.NotFound, "%s has no task %d", name, index)
		}
		vacant = vacant.With(index)
	}
	after := before - uint32(len(indexes))
	if err := checkBounds(job, after); err != nil {
		return 0, err
	}
	tx.releaseHolds(job)
	for _, index := range indexes {
		staying, leaving := job.Pair(index)
		for _, p := range []*cell.Placement{staying, leaving} {
			if p != nil {
				tx.StopPlacement(p, cell.Stop{Cause: cell.CauseJob, Reason: "the task was removed"})
			}
		}
		if task := job.tasks[index]; task != nil {
			tx.remove(taskRecord(task))
		}
	}
	tx.updateJob(job, func(record *cell.Job) {
		record.Replicas, record.Vacant = resized(record.Replicas, vacant, after)
		record.ChangedBy = cmp.Or(tx.actor, record.ChangedBy)
	})
	tx.logJob("scaled", job, "from %d to %d, by removing %v", before, after, indexes[:min(len(indexes), 100)])
	return before, nil
}

// resized returns a job's replicas and vacant indexes once it has that many tasks. It gains the lowest indexes that are free, and loses its highest.
func resized(replicas uint32, vacant cell.Ranges, size uint32) (uint32, []uint32) {
	var left []uint32
	gain, end := size-min(size, replicas-vacant.CountBelow(replicas)), size
	for gap := range slices.Chunk(vacant, 2) {
		filled := min(gain, gap[1]-gap[0])
		if gain -= filled; gap[0]+filled < min(gap[1], end) {
			left, end = append(left, gap[0]+filled, gap[1]), end+gap[1]-gap[0]-filled
		}
	}
	return end, left
}
