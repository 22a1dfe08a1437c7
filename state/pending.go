package state

import (
	"github.com/bits-and-blooms/bitset"

	"borgcell/cell"
)

// Task returns nil unless the task is between two placements, or one that is leaving waits for its successor.
func (j *Job) Task(index uint32) *cell.Task { return j.tasks[index] }

// Pending returns how many tasks are ready to be placed.
func (j *Job) Pending() uint32 {
	if !j.Active() || j.Replicas == 0 {
		return 0
	}
	succeeded, failed := j.Finished()
	return j.Replicas - succeeded - failed - uint32(j.busy.Rank(uint(j.Replicas-1)))
}

// Placeable reports whether there is something to claim. A gang waits until all its tasks are pending.
func (j *Job) Placeable() bool {
	pending := j.Startable()
	return pending > 0 && !j.AwaitsMachines && (!j.Spec.Gang || pending == j.Replicas && j.placed() == 0)
}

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

// PastOf returns that of a task which has no placement. It may be nil.
func (j *Job) PastOf(index uint32) *cell.Past {
	if task := j.tasks[index]; task != nil {
		return task.Past
	} else if cell.Ranges(j.results.blockOf(index).GetRerun()).Contains(index) {
		return &cell.Past{Attempts: j.RerunAttempts}
	}
	return nil
}

// Displaced returns how many tasks have had a placement and now wait for another.
func (j *Job) Displaced() int { return len(j.tasks) }

// Deferred returns how many tasks must wait a while before they are pending again.
func (j *Job) Deferred() uint32 { return j.deferred }

// NextPending returns the first index from this one on that is ready to be placed.
func (j *Job) NextPending(index uint32) (uint32, bool) {
	for j.mayPlace() && index < j.Replicas {
		next := nextClear(&j.busy, nextClear(&j.results.finished, index))
		if next == index {
			return index, true
		}
		index = next
	}
	return 0, false
}

func nextClear(set *bitset.BitSet, index uint32) uint32 {
	if next, ok := set.NextClear(uint(index)); ok {
		return uint32(next)
	}
	return max(index, uint32(set.Len()))
}

func (c *Cell) setTask(record *cell.Task, keep bool) *cell.Task {
	job := c.jobs[record.JobId]
	job.changes++
	old := swap(&job.tasks, record.Index, record, keep)
	if old.GetNotBeforeMs() != 0 {
		job.deferred--
	}
	if keep && record.NotBeforeMs != 0 {
		job.deferred++
		c.deferralsDue.by(record.NotBeforeMs)
	}
	swap(&c.deferring, job, struct{}{}, job.deferred > 0)
	job.markBusy(record.Index)
	return old
}

func (j *Job) markBusy(index uint32) {
	staying, leaving := j.Pair(index)
	j.busy.SetTo(uint(index), staying != nil && !staying.Lost || leaving.Stopping() || j.tasks[index].GetNotBeforeMs() != 0 || cell.Ranges(j.Vacant).Contains(index))
}

// LastRefusal says why the first of the job's deferred tasks was turned away.
func (j *Job) LastRefusal() string {
	for _, task := range sortedValues(j.tasks) {
		if task.NotBeforeMs != 0 && task.NotBeforeMs != whileUnknownRuns {
			return task.LastExit.GetReason()
		}
	}
	return ""
}
