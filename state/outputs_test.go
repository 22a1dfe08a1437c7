package state

import (
	"fmt"
	"strings"
	"testing"

	"borgcell/cell"
)

func TestAnOwnersOutputsAreLimitedOverAllItsJobs(t *testing.T) {
	c := New()
	addJob := func(id uint64, owner string) *Job {
		spec := (&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: fmt.Sprint("j", id), Shell: "true", Outputs: []string{"out"}}).WithDefaults(owner)
		c.Apply(versionRecord(&cell.Version{JobId: id, Number: 1, Spec: spec}))
		c.Apply(jobRecord(&cell.Job{Id: id, Name: spec.JobName(), Version: 1, Replicas: 1, EndedMs: 1}))
		return c.Job(id)
	}
	var last *Record
	for id := range uint64(cell.MaxOwnerOutputsSize / cell.MaxJobOutputsSize) {
		last = outputRecord(&cell.Output{JobId: addJob(id+1, "ann").Id, Bytes: cell.MaxJobOutputsSize})
		c.Apply(last)
	}
	anns, bobs := addJob(100, "ann"), addJob(101, "bob")
	if err := c.RoomForOutputs(anns, 1); err == nil || !strings.Contains(err.Error(), "256GiB for all the jobs of ann") {
		t.Errorf("ann gets %v", err)
	}
	c.Apply(&Record{Kind: last.Kind, Deleted: true})
	for _, job := range []*Job{anns, bobs} {
		if err := c.RoomForOutputs(job, cell.MaxTaskOutputsSize); err != nil {
			t.Error(err)
		}
	}
}
