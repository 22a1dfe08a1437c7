package reclaim

import (
	"math"

	"borgcell/cell"
)

// record is what is known of one task.
type record struct {
	history
	reservation cell.Amount
	lastSample  uint64
}

// history is the part of a record that is saved: a change to it needs a new formatVersion.
type history struct {
	StartedMs int64
	Limit     cell.Amount
	// Age is the seconds since the task last started, added up so that setting the clock back does not undo it.
	Age float64
	// Watched is the seconds for which usage has been remembered, over all the task's starts, up to learningTime.
	Watched float64
	Series  [resources]series
}

// series is one task's use of one resource.
type series struct {
	// Level starts at the limit, sinks towards the usage, and rises with it at once.
	Level float64
	// Average is the usage as it is remembered.
	Average float64
	// Mean is the usage over about the last learningTime.
	Mean float64
	// Peak is the highest Average, slowly fading.
	Peak float64
	// Current is the peak so far of this slot, whose place in Day still has yesterday's.
	Current float32
	Day     [slotsPerDay]float32
}

func newRecord(task *Task, t *tick) *record {
	r := &record{}
	r.start(task, t)
	return r
}

// start opens the start-up window, and keeps what earlier starts have shown. A task that is
// first seen long after it started is past its window, but still has to sink from its limit.
func (r *record) start(task *Task, t *tick) {
	r.StartedMs, r.Limit = task.Started.UnixMilli(), task.Limit
	r.Age = min(max(0, t.now.Sub(task.Started).Seconds()), t.window)
	for d := range resources {
		r.Series[d].Level = float64(task.Limit[d])
	}
}

func (r *record) holdsLimit(task *Task, t *tick) bool { return task.OptOut || r.Age < t.window }

// advance takes in a sample of a task that was in the one before.
func (r *record) advance(task *Task, t *tick) {
	if t.slot != t.lastSlot {
		for d := range resources {
			r.Series[d].closeSlot(t.lastSlot)
		}
	}
	if task.Started.UnixMilli() != r.StartedMs {
		r.start(task, t)
		return
	}
	r.Age += t.elapsed
	// What a task uses to start up is not remembered, since each start has the whole limit.
	settled := r.Age >= t.window
	var meanWeight float64
	if settled && t.watched > 0 {
		r.Watched = min(r.Watched+t.watched, learningTime.Seconds())
		meanWeight = t.watched / r.Watched
	}
	levelKept := 1.0
	if !r.holdsLimit(task, t) {
		levelKept = math.Exp2(-halvingsPerWindow * min(t.elapsed, r.Age-t.window) / t.window)
	}
	for d := range resources {
		s, limit := &r.Series[d], float64(task.Limit[d])
		used := min(float64(max(0, task.Usage[d])), limit)
		// Whoever raises a limit probably means to use the difference.
		raised := float64(max(0, task.Limit[d]-r.Limit[d]))
		s.Level = min(limit, max(used, s.Level*levelKept+raised))
		if settled {
			s.Mean += meanWeight * (used - s.Mean)
			s.Average += t.weight[d] * (used - s.Average)
			s.Peak = max(s.Average, s.Peak*t.peakKept)
			s.Current = max(s.Current, float32(s.Average))
		}
	}
	r.Limit = task.Limit
}

func (s *series) closeSlot(slot int) { s.Day[slot], s.Current = s.Current, 0 }
