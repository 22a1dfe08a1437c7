package simulate

import (
	"cmp"
	"container/heap"
	"errors"
	"fmt"
	"slices"
	"time"

	"borgcell/borgmaster/control"
	"borgcell/borgmaster/simulation"
	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/workload"
	"borgcell/schedulers/minheap"
	"borgcell/state"
)

// ReplayResult counts a gang as one task. Waits are in seconds, from submission to the first start.
type ReplayResult struct {
	Jobs  int `json:"jobs"`
	Tasks int `json:"tasks"`
	// NeverStarted tasks count in none of the figures below.
	NeverStarted    int     `json:"never_started"`
	BoundedSlowdown float64 `json:"mean_bounded_slowdown"`
	MeanWait        float64 `json:"mean_wait"`
	WaitP99         float64 `json:"p99_wait"`
	LongestWait     float64 `json:"longest_wait"`
	Evictions       int     `json:"evictions"`
	// Utilization is the mean share of the CPU that was allocated.
	Utilization float64 `json:"utilization"`
}

func (r ReplayResult) String() string {
	return fmt.Sprintf(`jobs                   %d
tasks or gangs         %d
never started          %d
mean bounded slowdown  %.2f
mean wait              %.1f s
99th percentile wait   %.0f s
longest wait           %.0f s
evictions              %d
CPU allocated          %.1f%%
`, r.Jobs, r.Tasks, r.NeverStarted, r.BoundedSlowdown, r.MeanWait, r.WaitP99, r.LongestWait, r.Evictions, 100*r.Utilization)
}

// slowdownBound keeps the shortest tasks from deciding the mean.
const slowdownBound = 10 * time.Second

// replay plays the borglets: it starts what is placed, and ends it when the trace says.
type replay struct {
	*world
	trace  *workload.Trace
	result ReplayResult
	// traced is by job id.
	traced map[uint64]*workload.Job
	placed []*cell.Placement
	exits  minheap.Of[exit]
	waits  []float64
	// cpu is what is allocated now, and cpuSeconds its integral.
	cpu        int64
	cpuSeconds float64
}

type exit struct {
	at        time.Time
	placement *cell.Placement
}

func (e exit) Before(other exit) bool {
	return cmp.Or(e.at.Compare(other.at), cmp.Compare(e.placement.Id, other.placement.Id)) < 0
}

// Replay submits each job at its time. Tasks start the moment they are placed, and an evicted one starts over.
func Replay(trace *workload.Trace, policy Policy) (ReplayResult, error) {
	if len(trace.Jobs) == 0 {
		return ReplayResult{}, errors.New("no job in the trace ever ran")
	}
	w, err := newWorld(policy, firstSeed, trace.Machines)
	if err != nil {
		return ReplayResult{}, err
	}
	r := &replay{world: w, trace: trace, traced: map[uint64]*workload.Job{}}
	w.Watch = r.watch
	first := epoch.Add(trace.Jobs[0].Submitted)
	for at, more := first, true; more; at, more = r.nextEvent() {
		r.cpuSeconds += float64(r.cpu) * at.Sub(r.Now).Seconds()
		r.Now = at
		if err := cmp.Or(r.do(r.endTasks), r.submitJobs(), r.schedule(), r.do(r.startTasks)); err != nil {
			return r.result, err
		}
	}
	if last := epoch.Add(trace.End); last.After(r.Now) {
		r.cpuSeconds += float64(r.cpu) * last.Sub(r.Now).Seconds()
		r.Now = last
	}
	return r.sumUp(r.Now.Sub(first)), nil
}

func (r *replay) nextEvent() (time.Time, bool) {
	var times []time.Time
	if r.result.Jobs < len(r.trace.Jobs) {
		times = append(times, epoch.Add(r.trace.Jobs[r.result.Jobs].Submitted))
	}
	if len(r.exits) > 0 {
		times = append(times, r.exits[0].at)
	}
	if times == nil {
		return time.Time{}, false
	}
	for _, p := range r.Planners {
		if review := p.NextReview(); !review.IsZero() {
			times = append(times, review)
		}
	}
	next := slices.MinFunc(times, time.Time.Compare)
	return next, r.trace.End == 0 || next.Sub(epoch) <= r.trace.End
}

func (r *replay) submitJobs() error {
	for ; r.result.Jobs < len(r.trace.Jobs); r.result.Jobs++ {
		traced := &r.trace.Jobs[r.result.Jobs]
		if epoch.Add(traced.Submitted).After(r.Now) {
			break
		}
		job, err := r.submit(traced.Spec)
		if err != nil {
			return err
		}
		if r.traced[job.Id] = traced; job.Spec.Gang {
			r.result.Tasks++
		} else {
			r.result.Tasks += int(job.Replicas)
		}
	}
	return nil
}

func (r *replay) watch(changes *state.Changes) {
	for _, record := range changes.Records {
		p := record.GetPlacement()
		if p == nil {
			continue
		}
		switch cpu := r.traced[p.JobId].Spec.Resources.CpuMillis; {
		case record.Deleted:
			r.cpu -= cpu
		case p.Evicted:
			r.result.Evictions++
		case p.Progress == nil && !p.Stopping():
			r.placed, r.cpu = append(r.placed, p), r.cpu+cpu
		}
	}
}

func (r *replay) startTasks(tx *state.Tx) error {
	for _, p := range r.placed {
		traced := r.traced[p.JobId]
		tx.Report(tx.Machine(p.Machine), p.Id, &cell.Progress{Phase: cell.Progress_RUNNING, StartedMs: r.Now.UnixMilli()})
		run, wait := traced.Runs[p.Index], r.Now.Sub(epoch)-traced.Submitted
		if run == workload.Endless {
			run = r.trace.End - traced.Submitted
		} else {
			heap.Push(&r.exits, exit{r.Now.Add(run), p})
		}
		if p.Attempt() == 1 && (p.Index == 0 || !traced.Spec.Gang) {
			r.waits = append(r.waits, wait.Seconds())
			r.result.BoundedSlowdown += max((wait+run).Seconds()/max(run, slowdownBound).Seconds(), 1)
		}
	}
	r.placed = r.placed[:0]
	return nil
}

func (r *replay) endTasks(tx *state.Tx) error {
	for len(r.exits) > 0 && !r.exits[0].at.After(r.Now) {
		p := heap.Pop(&r.exits).(exit).placement
		switch m, job := tx.Machine(p.Machine), tx.Job(p.JobId); {
		case m.Placements[p.Id] == nil: // It was evicted.
		case job.IsBatch():
			tx.Report(m, p.Id, &cell.Progress{Phase: cell.Progress_ENDED, Exit: &cell.Exit{Code: new(int32(0))}})
		default: // A service's task ends only by scaling down. Those after it were to run no longer.
			replicas, err := tx.Scale(job.Name, p.Index)
			if err != nil {
				return err
			}
			for index := p.Index; index < replicas; index++ {
				if stopping := job.Placement(index); stopping != nil {
					simulation.ReportStopped(tx, stopping.Machine, stopping.Id)
				}
			}
		}
	}
	control.Step(tx)
	return nil
}

func (r *replay) sumUp(span time.Duration) ReplayResult {
	result, started := r.result, len(r.waits)
	if result.NeverStarted = result.Tasks - started; started == 0 {
		return result
	}
	slices.Sort(r.waits)
	for _, wait := range r.waits {
		result.MeanWait += wait
	}
	result.MeanWait, result.BoundedSlowdown = result.MeanWait/float64(started), result.BoundedSlowdown/float64(started)
	result.WaitP99, result.LongestWait = r.waits[started*99/100], r.waits[started-1]
	result.Utilization = r.cpuSeconds / max(span.Seconds()*float64(r.Cell.Capacity()[cell.CPU]), 1)
	return result
}
