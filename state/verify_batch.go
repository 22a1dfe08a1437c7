package state

import (
	"fmt"
	"maps"
)

func (c *Cell) verifyPipelines(rebuilt *Cell) error {
	if len(c.waiters) != len(rebuilt.waiters) {
		return fmt.Errorf("%d jobs are waited for, and should be %d", len(c.waiters), len(rebuilt.waiters))
	}
	if !maps.Equal(c.outputBytes, rebuilt.outputBytes) {
		return fmt.Errorf("owners have outputs of %v, and should have %v", c.outputBytes, rebuilt.outputBytes)
	}
	for _, job := range c.jobs {
		own, recounted := job.outputs, rebuilt.jobs[job.Id].outputs
		kept := job.results.succeeded * uint32(min(len(job.Spec.Outputs), 1))
		switch {
		case len(c.waiters[job.Name]) != len(rebuilt.waiters[job.Name]):
			return fmt.Errorf("those that wait for %s are miscounted", job.Name)
		case own.bytes != recounted.bytes || !maps.Equal(own.byMachine, recounted.byMachine):
			return fmt.Errorf("the outputs of %s are miscounted", job.Name)
		case uint32(len(own.byIndex)) != kept:
			return fmt.Errorf("%s has the outputs of %d tasks, and should have those of %d", job.Name, len(own.byIndex), kept)
		case job.Waits() && job.LiveTasks() > 0:
			return fmt.Errorf("%s has started before what it waits for", job.Name)
		case job.IsBatch() && job.After.GetFailure() != "" && job.Active():
			return fmt.Errorf("%s waits in vain", job.Name)
		}
	}
	return nil
}
