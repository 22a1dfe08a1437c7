package state

import (
	"fmt"
	"sort"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
)

// Autoscaled returns, by name, the jobs that are up and have autoscale.
func (c *Cell) Autoscaled() []*Job { return c.autoscaled.sorted() }

// SetTrend records what the job's load has been calling for, or with nil that the count is right.
func (tx *Tx) SetTrend(job *Job, trend *cell.Trend) {
	tx.updateJob(job, func(record *cell.Job) { record.Trend = trend })
}

// Autoscale moves a job's live count as far towards a number as its quota lets it. It returns why that was not all the way.
func (tx *Tx) Autoscale(job *Job, replicas uint32, why string) (obstacle error) {
	refusal := func(replicas uint32) error {
		defer tx.rollbackTo(tx.savepoint())
		return tx.rescale(job, replicas, "")
	}
	if before := job.Size(); replicas > before {
		if obstacle = refusal(replicas); obstacle != nil {
			replicas = before + uint32(sort.Search(int(replicas-before), func(more int) bool { return refusal(before+uint32(more)+1) != nil }))
		}
	}
	if replicas != job.Size() {
		tx.Try(func() bool { return tx.rescale(job, replicas, ", because "+why) == nil })
	}
	return obstacle
}

// LogAutoscale records a decision that did not change the count.
func (tx *Tx) LogAutoscale(job *Job, message string) { tx.logJob("autoscale", job, "%s", message) }

func checkBounds(job *Job, replicas uint32) error {
	if a := job.Spec.Autoscale; a.Bound(replicas) != replicas {
		bounds := fmt.Sprintf("between %d and %d tasks", a.Min, a.Max)
		return status.Errorf(codes.FailedPrecondition, "%s autoscales %s: to go beyond that, change autoscale in its file", job.Name, bounds)
	}
	return nil
}

// replicasAfter returns the live count of a service under a new spec. One that autoscales keeps what its load has called for.
func replicasAfter(job *Job, spec *cell.JobSpec) uint32 {
	if spec.GetReplicas() != job.Spec.GetReplicas() && spec.Autoscale == nil {
		return spec.GetReplicas()
	}
	return spec.Autoscale.Bound(job.Size())
}
