// Package reclaim estimates how much of their limits a machine's prod tasks will need, so that
// other work can run in the rest. It is a pure function of the samples that it is given.
package reclaim

import (
	"cmp"
	"math"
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
	ID           uint64
	Job          string
	Limit, Usage cell.Amount
	Started      time.Time
	OptOut       bool
}

// Estimator keeps the reservations of one machine. It is not safe for concurrent use.
type Estimator struct {
	window    time.Duration
	tasks     map[uint64]*record
	reclaimed cell.Amount
}

type record struct {
	Peak, Reservation cell.Amount
}

// New returns an Estimator that has seen nothing.
func New(config Config) *Estimator {
	return &Estimator{window: cmp.Or(config.Window, DefaultWindow)}
}

// Observe takes a sample of all the machine's running prod tasks. Those not listed have gone.
func (e *Estimator) Observe(now time.Time, tasks []Task) {
	known := e.tasks
	e.tasks, e.reclaimed = map[uint64]*record{}, cell.Amount{}
	for _, task := range tasks {
		r := cmp.Or(known[task.ID], &record{})
		e.tasks[task.ID], r.Reservation = r, task.Limit
		past := now.Sub(task.Started) - e.window
		if task.OptOut || past <= 0 {
			continue
		}
		for d := range cell.Disk {
			r.Peak[d] = max(r.Peak[d], task.Usage[d])
			spare := max(0, task.Limit[d]-r.Peak[d]-r.Peak[d]/10-task.Limit[d]/20)
			spare = int64(float64(spare) * (1 - math.Exp2(-2*past.Seconds()/e.window.Seconds())))
			r.Reservation[d] -= spare
			e.reclaimed[d] += spare
		}
	}
}

// Reclaimed returns the sum of the tasks' limits less the machine's reservation: CPU and RAM only.
func (e *Estimator) Reclaimed() cell.Amount { return e.reclaimed }

// Reservation returns one task's reservation, or nothing for a task that was not in the last sample.
func (e *Estimator) Reservation(id uint64) cell.Amount {
	if r := e.tasks[id]; r != nil {
		return r.Reservation
	}
	return cell.Amount{}
}
