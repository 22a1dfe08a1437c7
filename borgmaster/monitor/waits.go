package monitor

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"borgcell/cell"
	"borgcell/state"
)

// WaitGauges is what Waits.Read gives.
var WaitGauges Family

var (
	waitingDesc = WaitGauges.Gauge("borg_pending_tasks", "Tasks that wait for nothing but a machine.", "band")
	oldestDesc  = WaitGauges.Gauge("borg_oldest_pending_seconds", "How long the oldest of those has waited.", "band")
)

// Waits times tasks from when they could be placed until they are. A task that was never placed
// has no record to hold a time, so this follows each job's count, and takes its tasks to go in turn.
type Waits struct {
	placedAfter [cell.Bands]prometheus.Observer
	// lastID is that of the latest placement that has been counted.
	lastID uint64
	// placed is only kept to spare its making at each commit.
	placed map[uint64]uint32

	mu     sync.Mutex
	queues map[uint64]*queue
}

// queue is one job's waiting tasks, oldest first.
type queue struct {
	band     cell.Band
	tasks    uint32
	arrivals []arrival
}

type arrival struct {
	at    time.Time
	tasks uint32
}

// NewWaits counts the tasks that wait already as having begun now. The histogram's one label is the band.
func NewWaits(c *state.Cell, now time.Time, placedAfter prometheus.ObserverVec) *Waits {
	w := &Waits{lastID: c.Meta().GetLastId(), placed: map[uint64]uint32{}, queues: map[uint64]*queue{}}
	for band := range cell.Bands {
		w.placedAfter[band] = placedAfter.WithLabelValues(band.String())
	}
	for job := range c.Jobs() {
		w.update(job, 0, now)
	}
	return w
}

// Follow is for each commit, with the cell as that left it. It looks only at the jobs that changed.
func (w *Waits) Follow(c *state.Cell, changes *state.Changes, now time.Time) {
	for _, record := range changes.Records {
		switch kind := record.Kind.(type) {
		case *state.Record_Placement:
			count := w.placed[kind.Placement.JobId]
			if kind.Placement.Id > w.lastID {
				w.lastID, count = kind.Placement.Id, count+1
			}
			w.placed[kind.Placement.JobId] = count
		case *state.Record_Job:
			w.touch(kind.Job.Id)
		case *state.Record_Task:
			w.touch(kind.Task.JobId)
		}
	}
	if len(w.placed) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, placed := range w.placed {
		if job := c.Job(id); job != nil {
			w.update(job, placed, now)
		} else {
			delete(w.queues, id)
		}
	}
	clear(w.placed)
}

func (w *Waits) touch(job uint64) { w.placed[job] += 0 }

func (w *Waits) update(job *state.Job, placed uint32, now time.Time) {
	q, waiting := w.queues[job.Id], job.Startable()
	if q == nil && waiting+placed == 0 {
		return
	} else if q == nil {
		q = &queue{}
		w.queues[job.Id] = q
	}
	q.band = cell.BandOf(job.Spec.GetPriority())
	q.resize(waiting+placed, now)
	for range placed {
		w.placedAfter[q.band].Observe(now.Sub(q.arrivals[0].at).Seconds())
		if q.arrivals[0].tasks--; q.arrivals[0].tasks == 0 {
			q.arrivals = q.arrivals[1:]
		}
	}
	if q.tasks = waiting; waiting == 0 {
		delete(w.queues, job.Id)
	}
}

// resize adds tasks that arrive now, or drops the latest.
func (q *queue) resize(tasks uint32, now time.Time) {
	for q.tasks > tasks {
		last := len(q.arrivals) - 1
		dropped := min(q.tasks-tasks, q.arrivals[last].tasks)
		q.tasks -= dropped
		if q.arrivals[last].tasks -= dropped; q.arrivals[last].tasks == 0 {
			q.arrivals = q.arrivals[:last]
		}
	}
	if tasks > q.tasks {
		q.arrivals, q.tasks = append(q.arrivals, arrival{now, tasks - q.tasks}), tasks
	}
}

// Read may be called beside Follow.
func (w *Waits) Read(s *Samples, now time.Time) {
	var waiting, oldest [cell.Bands]float64
	w.mu.Lock()
	for _, q := range w.queues {
		waiting[q.band] += float64(q.tasks)
		oldest[q.band] = max(oldest[q.band], now.Sub(q.arrivals[0].at).Seconds())
	}
	w.mu.Unlock()
	for band := range cell.Bands {
		s.Add(waitingDesc, waiting[band], band.String())
		s.Add(oldestDesc, oldest[band], band.String())
	}
}
