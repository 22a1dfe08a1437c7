package state

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
)

// Available reports whether a placement, which may be nil, can be relied on: it is Serving, has been for long enough, and is within reach.
func (c *Cell) Available(p *cell.Placement, now time.Time) bool {
	return c.matters(p) && now.UnixMilli()-p.ReportedMs >= c.jobs[p.JobId].steadyTime(p).Milliseconds()
}

func (j *Job) steadyTime(p *cell.Placement) time.Duration {
	rollout := j.Rollout
	isNew := rollout.GetState() != cell.Rollout_DONE && p.Id > rollout.AfterId && !j.Outdated(p)
	switch healthyFor := j.Spec.Update.GetHealthyFor(); {
	case healthyFor != nil && isNew:
		return healthyFor.AsDuration()
	case p.Progress.QuickExits > 0:
		return cell.ProvenAfter
	case isNew && rollout.Kind == cell.Rollout_UPDATE && rollout.Reached == 0:
		return j.Spec.FirstSteadyTime()
	}
	return cell.SteadyAfter
}

// Unavailable returns, in order, the tasks that count against the job's max_unavailable: those with no Available placement.
// Tasks that have never had a place are left out, or a job that is larger than its cell could never be changed.
func (c *Cell) Unavailable(job *Job, now time.Time) []uint32 {
	var indexes []uint32
	staying, leaving := job.Pairs()
	for index := range job.Replicas {
		if c.Available(staying[index], now) || c.Available(leaving[index], now) || !job.HasTask(index) {
			continue
		}
		if staying[index] != nil || leaving[index] != nil || job.tasks[index] != nil {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// Spare returns how many more of a service's tasks may be made unavailable now. Whatever stops a healthy
// task by choice goes by it, as Replace does. It looks at every task, unless the counts show that the answer is none.
func (c *Cell) Spare(job *Job, now time.Time) int {
	budget, counts := job.Spec.Budget(job.Size()), job.Placed
	if counts.Starting+counts.Running-counts.Serving+len(job.tasks)-2*len(job.leaving) >= budget || budget == 0 {
		return 0
	}
	return max(budget-len(c.Unavailable(job, now)), 0)
}

// Allowance is a job's Spare for a caller that replaces many of its tasks in one command. It is worked out when first needed.
type Allowance struct {
	spare int
	known bool
}

// Spent reports whether a task has had to stop first, and no more may.
func (a *Allowance) Spent() bool { return a.known && a.spare <= 0 }

// mayStop reports whether the budgets let a placement go before its successor is there.
func (tx *Tx) mayStop(p *cell.Placement, allowance *Allowance) bool {
	job := tx.jobs[p.JobId]
	if !tx.missed(p, tx.Now()) {
		return true
	}
	if !allowance.known {
		allowance.spare, allowance.known = tx.Spare(job, tx.Now()), true
	}
	if allowance.Spent() || job.AwaitsMachines {
		return false
	}
	return tx.InnerObstacle(p, tx.Now()) == ""
}

// InnerObstacle says which service cannot spare all the tasks that it has in an alloc, or returns "".
func (c *Cell) InnerObstacle(alloc *cell.Placement, now time.Time) string {
	losses := map[uint64]int{}
	for _, p := range c.machines[alloc.Machine].TasksInside(alloc.Id) {
		losses[p.JobId] += count(c.missed(p, now))
	}
	for _, id := range slices.Sorted(maps.Keys(losses)) {
		if job, lost := c.jobs[id], losses[id]; lost > 0 && (job.AwaitsMachines || lost > c.Spare(job, now)) {
			return fmt.Sprintf("%s would lose %s with it, and has %d unavailable and a max_unavailable of %d",
				job.Name, cell.Count(lost, "task"), len(c.Unavailable(job, now)), job.Spec.Budget(job.Size()))
		}
	}
	return ""
}

// missed reports whether to stop a placement now would spend some of its job's budget.
func (c *Cell) missed(p *cell.Placement, now time.Time) bool {
	job := c.jobs[p.JobId]
	staying, leaving := job.Pair(p.Index)
	return !job.IsBatch() && c.matters(p) && (p != leaving || !c.Available(staying, now))
}

// matters reports whether anybody could notice the loss of a placement.
func (c *Cell) matters(p *cell.Placement) bool {
	return p.Serving() && (c.unreachable == 0 || !c.machines[p.Machine].Unreachable)
}
