package views

import (
	"borgcell/cell/api"
	"borgcell/state"
)

// The states of a batch job that never started, because of what it waited for.
const (
	Cancelled = "cancelled"
	Skipped   = "skipped"
)

func waitOf(c *state.Cell, job *state.Job) *api.WaitStatus {
	if job.After == nil || job.After.Met || job.Stopped {
		return nil
	}
	return &api.WaitStatus{WaitsFor: c.Awaited(job), Failure: job.After.Failure, NextVersion: job.After.Next != nil}
}
