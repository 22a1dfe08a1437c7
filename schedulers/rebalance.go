package schedulers

import (
	"slices"
	"time"

	"borgcell/state"
)

const (
	rebalanceInterval = 200 * time.Millisecond
	// A task moves if that halves its wait and saves this much more, which pays for the trip.
	leastSaving = 250 * time.Millisecond
	// queuesPerReview bounds the work. In a larger cell each review takes others.
	queuesPerReview = 256
)

// rebalanceIfDue recalls the queued tasks that would start much sooner elsewhere, or cannot start where they are.
func (r *dispatch) rebalanceIfDue() {
	d := &r.dispatcher
	if !d.due.IsZero() && !r.now.Before(d.due) {
		d.due = time.Time{}
		var names []string
		for name := range d.backlogged {
			if names = append(names, name); len(names) == queuesPerReview {
				break
			}
		}
		for _, name := range slices.Sorted(slices.Values(names)) {
			if m := r.cell.Machine(name); m == nil || !r.rebalance(m) {
				delete(d.backlogged, name)
			}
		}
	}
	if d.due.IsZero() && len(d.backlogged) > 0 {
		d.due = r.now.Add(rebalanceInterval)
	}
}

// rebalance reports whether the machine has any task queued.
func (r *dispatch) rebalance(m *state.Machine) bool {
	waits := r.forecastOf(m).waits
	if m.Unreachable { // Its borglet could give nothing up.
		return len(waits) > 0
	}
	// The last first, since they have most to gain and their going changes no other's wait.
	for _, task := range slices.Backward(waits) {
		job := r.cell.Job(task.JobId)
		if task.PlacedMs == r.now.UnixMilli() || r.dispatcher.laneOf[job.Id] == nil {
			continue
		}
		if reason := r.reasonToMove(job, m, task.wait); reason != "" {
			r.proposal.Recalls = append(r.proposal.Recalls, state.Recall{Machine: m.Name, PlacementID: task.Id, Reason: reason})
		}
	}
	return len(waits) > 0
}

func (r *dispatch) reasonToMove(job *state.Job, m *state.Machine, wait time.Duration) string {
	if refusal := state.CheckClass(job.Class, m, r.now); refusal.Cause != state.Fits && refusal.Cause != state.QueueFull {
		_, phrase := DescribeRefusal(r.cell, job, m, refusal)
		return phrase
	}
	if wait <= leastSaving {
		return ""
	}
	best, found := r.shortest(job, nil)
	if !found || best.machine == m || wait <= 2*best.wait+leastSaving {
		return ""
	}
	r.join(job, best.machine)
	r.dispatcher.reopen(best.machine) // It may be closed for the sake of a task that never comes.
	return best.machine.Name + " has a shorter queue"
}
