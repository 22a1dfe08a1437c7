package control

import (
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/state"
)

const (
	// tolerance is how far the load may be from the target, either way, before the count follows.
	// A change in one direction lands inside it, and so never calls for a change back.
	tolerance = 0.1
	// A job at most doubles in one step, but may always gain this many tasks.
	leastGrowth = 4
)

// Load is what each of a job's healthy tasks was last seen to use, by index. A task that was not measured is absent.
type Load map[uint32]cell.Amount

// Autoscale takes in one measurement of a job. The count changes once every
// measurement for up_after, or for down_after, has called for that, and by no more than all of them did.
func Autoscale(tx *state.Tx, job *state.Job, load Load) {
	policy := job.Spec.Autoscale
	if policy == nil || !job.Active() || tx.Paused() {
		return
	}
	needed, why := tasksNeeded(job, load)
	trend := extend(job, needed, tx.Now())
	wait := policy.DownAfter
	if needed > job.Size() {
		wait = policy.UpAfter
	}
	if trend != nil && tx.Now().Sub(time.UnixMilli(trend.SinceMs)) >= wait.AsDuration() {
		trend = follow(tx, job, trend, why)
	}
	if !proto.Equal(trend, job.Trend) {
		tx.SetTrend(job, trend)
	}
}

// tasksNeeded returns the live count if that will do, and else another and the reason for it. It may be above the job's max.
func tasksNeeded(job *state.Job, load Load) (needed uint32, why string) {
	policy, request, replicas := job.Spec.Autoscale, job.Spec.Resources.Amount(), float64(job.Size())
	var used cell.Amount
	var measured uint32
	for index, amount := range load {
		if job.HasTask(index) {
			used, measured = used.Plus(amount), measured+1
		}
	}
	// worth is how many tasks the load would keep just at the target. Those not measured count as idle, so that none is added for them.
	worth := -1.0
	for d, target := range [...]float64{cell.CPU: policy.Cpu, cell.RAM: policy.Ram} {
		if requests := float64(used[d]) / float64(request[d]); target > 0 && requests/target > worth {
			worth = requests / target
			why = fmt.Sprintf("its tasks use %.0f%% of the %s that they ask for, and the target is %.0f%%", 100*requests/float64(max(measured, 1)), cell.Dimension(d), 100*target)
		}
	}
	switch fewer := math.Ceil(worth / (1 - tolerance)); {
	case worth > replicas*(1+tolerance):
		return uint32(min(math.Ceil(worth), max(2*replicas, replicas+leastGrowth))), why
	case fewer < replicas && measured == job.Size() && job.Placed.Outdated == 0:
		return policy.Bound(uint32(fewer)), why
	}
	return job.Size(), ""
}

// extend adds a measurement to the job's trend, begins another, or returns nil if there is none.
func extend(job *state.Job, needed uint32, now time.Time) *cell.Trend {
	trend, up := proto.CloneOf(job.Trend), needed > job.Size()
	switch {
	case needed == job.Size():
		return nil
	case trend == nil || trend.From != job.Size() || trend.To > trend.From != up:
		return &cell.Trend{SinceMs: now.UnixMilli(), From: job.Size(), To: needed}
	case up:
		trend.To = min(trend.To, needed)
	default:
		trend.To = max(trend.To, needed)
	}
	return trend
}

// follow acts on a trend that has lasted, and returns what is left of it.
func follow(tx *state.Tx, job *state.Job, trend *cell.Trend, why string) *cell.Trend {
	obstacle := tx.Autoscale(job, job.Spec.Autoscale.Bound(trend.To), why)
	if job.Size() != trend.From {
		return nil
	}
	if !trend.Thwarted && trend.To > trend.From {
		cause := "that is its max"
		if obstacle != nil {
			cause, _, _ = strings.Cut(status.Convert(obstacle).Message(), "\n") // The rest is advice for a terminal.
		}
		trend.Thwarted = true
		tx.LogAutoscale(job, fmt.Sprintf("it stays at %s although %s: %s", cell.Count(job.Size(), "task"), why, cause))
	}
	return trend
}
