package state

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

func TestScatteredFailuresDoNotMakeEachEndOfAnArrayDearer(t *testing.T) {
	const tasks = 20_000
	c := New()
	spec := (&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: "array", Shell: "true"}).WithDefaults("ann")
	c.Apply(versionRecord(&cell.Version{JobId: 1, Number: 1, Spec: spec}))
	c.Apply(jobRecord(&cell.Job{Id: 1, Name: "ann/array", Version: 1, Replicas: tasks}))
	job := c.Job(1)
	for index := range uint32(tasks) {
		if next, _ := job.NextPending(0); next != index || job.Pending() != tasks-index {
			t.Fatalf("with %d tasks finished, %d are pending and the next is %d", index, job.Pending(), next)
		}
		tx, ended := c.Begin(time.Now()), &cell.Placement{Index: index, Progress: &cell.Progress{Exit: &cell.Exit{}}}
		if index%2 == 0 {
			tx.succeed(job, ended)
		} else {
			tx.failTask(job, ended)
		}
		if size := proto.Size(tx.Commit()); size > 4000 {
			t.Fatalf("the end of task %d wrote %d bytes", index, size)
		}
	}
	for _, job := range []*Job{job, c.Clone().Job(1)} {
		if succeeded, failed := job.Finished(); succeeded != tasks/2 || failed != tasks/2 || !job.HasSucceeded(tasks-2) || job.HasSucceeded(tasks-1) {
			t.Errorf("%d succeeded and %d failed", succeeded, failed)
		}
	}
	tx := c.Begin(time.Now())
	tx.rerunFailed(job)
	if next, _ := job.NextPending(1000); job.Pending() != tasks/2 || next != 1001 || job.PastOf(1001) == nil || job.PastOf(1000) != nil {
		t.Errorf("after a rerun %d are pending, and from 1000 on the next is %d", job.Pending(), next)
	}
	tx.updateJob(job, func(record *cell.Job) { record.Replicas = 1001 })
	if succeeded, _ := job.Finished(); succeeded != 501 {
		t.Errorf("scaled down, %d have succeeded", succeeded)
	}
}
