// Package reclaim estimates how much of their limits a machine's prod tasks will need, so that
// other work can run in the rest. It is a pure function of the samples that it is given.
package reclaim

import (
	"maps"
	"time"

	"borgcell/cell"
)

// DefaultWindow is the start-up window unless a Config gives another.
const DefaultWindow = 5 * time.Minute

// Config sets an Estimator up.
type Config struct {
	// Window is how long a task keeps its whole limit after it starts. Zero means DefaultWindow.
	Window time.Duration
}

// Task is one sample of a running prod task.
type Task struct {
	ID uint64
	// Job groups the tasks that are expected to burst together.
	Job string
	// Usage above Limit counts as Limit.
	Limit, Usage cell.Amount
	// Started opens the start-up window again whenever it changes.
	Started time.Time
	// OptOut keeps the reservation at the limit.
	OptOut bool
}

// Estimator keeps the reservations of one machine. It is not safe for concurrent use.
type Estimator struct {
	window    time.Duration
	last      time.Time // of the latest sample
	samples   uint64
	tasks     map[uint64]*record
	pool      pool // kept only to save allocating it
	reclaimed cell.Amount
}

// New returns an Estimator that has seen nothing.
func New(config Config) *Estimator {
	if config.Window <= 0 {
		config.Window = DefaultWindow
	}
	return &Estimator{window: config.Window, tasks: map[uint64]*record{}, pool: pool{jobIndex: map[string]int{}}}
}

// Observe takes a sample of all the machine's running prod tasks. Those not listed have gone.
func (e *Estimator) Observe(now time.Time, tasks []Task) {
	tick := newTick(e.last, now, e.window)
	e.last = now
	e.samples++
	e.pool.reset()
	for i := range tasks {
		task := &tasks[i]
		r := e.tasks[task.ID]
		if r == nil {
			r = newRecord(task, &tick)
			e.tasks[task.ID] = r
		} else {
			r.advance(task, &tick)
		}
		r.lastSample, r.reservation = e.samples, task.Limit
		if !r.holdsLimit(task, &tick) {
			e.pool.add(task.Job, r, tick.slot)
		}
	}
	maps.DeleteFunc(e.tasks, func(_ uint64, r *record) bool { return r.lastSample != e.samples })
	e.reclaimed = e.pool.reclaimed()
}

// Reclaimed returns the sum of the tasks' limits less the machine's reservation: CPU and RAM only.
// Peaks rarely coincide, so the machine may reserve less than the sum of its tasks' reservations.
func (e *Estimator) Reclaimed() cell.Amount { return e.reclaimed }

// Reservation returns one task's reservation, or nothing for a task that was not in the last sample.
// Its disk and GPUs are those of its limit.
func (e *Estimator) Reservation(id uint64) cell.Amount {
	if r := e.tasks[id]; r != nil {
		return r.reservation
	}
	return cell.Amount{}
}
