package views

import (
	"cmp"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Unknown describes a placement that a restored cell has not adopted.
func Unknown(c *state.Cell, unknown *cell.Unknown) *api.UnknownStatus {
	p := unknown.Placement
	status := &api.UnknownStatus{
		Name: unknown.Name(), State: Starting, Machine: p.Machine, Pid: p.Progress.GetPid(), Started: timestamp(p.Progress.GetStartedMs()),
		Resources: unknown.Resources, Ports: p.Ports, Gpus: p.Gpus, Reason: c.Obstacle(unknown),
	}
	if job := c.JobNamed(unknown.Job); job != nil && job.Spec.Gang {
		status.Reason = cmp.Or(status.Reason, "not all of its gang is running")
	}
	if p.Stopping() {
		status.State = Stopping
	} else if p.Progress.GetPhase() == cell.Progress_RUNNING {
		status.State = Running
	}
	return status
}
