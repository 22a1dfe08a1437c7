package schedulers

import (
	"cmp"
	"math"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

const (
	// presumedShortRun stands in for an opportunistic job's run time until a task of it has succeeded.
	presumedShortRun = time.Second
	// endless is the wait of a task for which there will never be room.
	endless = time.Duration(math.MaxInt64)
)

// expectedRun returns how long a task of an opportunistic job is likely to take.
func expectedRun(job *state.Job) time.Duration {
	return cmp.Or(time.Duration(job.RunMs)*time.Millisecond, presumedShortRun)
}

// forecast plays a machine's queue forward, first come first served. Its times count from now.
type forecast struct {
	// lastStart is when the last of the queued tasks starts, and free what that leaves.
	lastStart time.Duration
	free      cell.Amount
	// releases is the room that comes free after that, soonest first.
	releases []release
	// waits is the tasks that were queued when the forecast was made, in order.
	waits []queuedTask
	// owned is what each owner's opportunistic tasks ask for, queued or running.
	owned map[string]cell.Amount
}

type release struct {
	at     time.Duration
	amount cell.Amount
}

type queuedTask struct {
	*cell.Placement
	wait time.Duration
}

func newForecast(c *state.Cell, m *state.Machine, now time.Time) *forecast {
	f := &forecast{free: m.Spare(), owned: map[string]cell.Amount{}}
	if later := m.SpareAfterBatch().Minus(f.free); later != (cell.Amount{}) {
		f.expect(presumedRuntime, later)
	}
	backlog := c.Backlog(m)
	for _, task := range backlog {
		f.owned[task.Spec.Owner] = f.owned[task.Spec.Owner].Plus(task.Demand)
		if task.Progress.GetPhase() == cell.Progress_RUNNING {
			// One that has overrun is taken to go on for as long again.
			left, age := expectedRun(c.Job(task.JobId)), task.Age(now)
			if left -= age; left < 0 {
				left = age
			}
			f.free = f.free.Minus(task.Demand)
			f.expect(left, task.Demand)
		}
	}
	for _, task := range backlog {
		if task.Queued() && !task.Recalled() {
			f.waits = append(f.waits, queuedTask{task.Placement, f.enqueue(task.Demand, expectedRun(c.Job(task.JobId)))})
		}
	}
	return f
}

func (f *forecast) expect(at time.Duration, amount cell.Amount) {
	i, _ := slices.BinarySearchFunc(f.releases, at+1, func(r release, at time.Duration) int { return cmp.Compare(r.at, at) })
	f.releases = slices.Insert(f.releases, i, release{at, amount})
}

// next returns when one more task would start, how many releases it would wait for, and what would be free just before.
func (f *forecast) next(demand cell.Amount) (wait time.Duration, awaited int, free cell.Amount) {
	for wait, free = f.lastStart, f.free; !demand.FitsIn(free); awaited++ {
		if awaited == len(f.releases) {
			return endless, 0, f.free
		}
		wait, free = f.releases[awaited].at, free.Plus(f.releases[awaited].amount)
	}
	return wait, awaited, free
}

// enqueue puts a task at the back, and returns its wait.
func (f *forecast) enqueue(demand cell.Amount, run time.Duration) time.Duration {
	wait, awaited, free := f.next(demand)
	if wait < presumedRuntime { // The borglet passes over one that needs the room of other work.
		f.lastStart, f.free, f.releases = wait, free.Minus(demand), f.releases[awaited:]
		f.expect(wait+run, demand)
	}
	return wait
}
