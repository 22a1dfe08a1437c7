package views

import (
	"borgcell/cell/api"
	"borgcell/state"
)

// TaskTotals adds up jobs' unfinished tasks. One that is being replaced counts once, as in its job's status.
type TaskTotals struct{ sum, counts api.TaskCounts }

// Add returns the job's state.
func (t *TaskTotals) Add(c *state.Cell, job *state.Job) string {
	jobState := Count(c, job, &t.counts)
	t.sum.Pending += t.counts.Pending
	t.sum.Queued += t.counts.Queued
	t.sum.Starting += t.counts.Starting
	t.sum.Running += t.counts.Running
	t.sum.Stopping += t.counts.Stopping
	return jobState
}

// ByState has every state, even with no task.
func (t *TaskTotals) ByState() map[string]uint32 {
	return map[string]uint32{Pending: t.sum.Pending, Queued: t.sum.Queued, Starting: t.sum.Starting, Running: t.sum.Running, Stopping: t.sum.Stopping}
}
