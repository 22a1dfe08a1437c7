package borglet

import (
	"fmt"
	"slices"

	"borgcell/cell"
)

// room is the machine's own account of what is taken. A task holds its share
// from admission until nothing of it runs, through every restart.
type room struct {
	used    cell.Amount
	ports   map[uint32]*task
	holders map[*task]struct{}
	queue   []*task
	// stale is set when something has happened that could admit or refuse a queued task.
	stale bool
}

func (t *task) need() cell.Amount { return t.spec().GetResources().Amount() }

func (r *room) enqueue(t *task) {
	t.stage = queued
	r.queue = append(r.queue, t)
	r.stale = true
}

func (r *room) hold(t *task) {
	r.holders[t] = struct{}{}
	r.used = r.used.Plus(t.need())
	for _, port := range t.placement.Ports {
		if r.ports[port] == nil {
			r.ports[port] = t
		}
	}
}

func (r *room) release(t *task) {
	r.stale = true
	if _, holds := r.holders[t]; !holds {
		return
	}
	delete(r.holders, t)
	r.used = r.used.Minus(t.need())
	for _, port := range t.placement.Ports {
		if r.ports[port] == t {
			delete(r.ports, port)
		}
	}
}

// leaving sums up what stopping tasks will give back.
func (r *room) leaving() (sum cell.Amount) {
	for t := range r.holders {
		if t.placement.Stopping() {
			sum = sum.Plus(t.need())
		}
	}
	return sum
}

// admit starts each queued task that fits, and refuses each that would not fit
// even with every stopping task gone. It runs after a turn's orders, so that it
// makes no difference whether a victim is listed before or after its preemptor.
func (a *agent) admit() {
	r := &a.room
	if !r.stale || len(r.queue) == 0 {
		return
	}
	leaving := r.leaving()
	r.queue = slices.DeleteFunc(r.queue, func(t *task) bool {
		if t.stage != queued {
			return true
		}
		switch obstacle, lasting := r.obstacle(t, a.capacity, leaving); {
		case obstacle == "":
			r.hold(t)
			a.note(t, "")
			a.prepare(t)
		case lasting:
			a.finish(t, exitNow(cell.Exit_REFUSED, obstacle))
		default:
			a.note(t, obstacle)
		}
		return t.stage != queued
	})
	r.stale = false
}

// obstacle says what keeps a task from starting now, and whether waiting is pointless.
func (r *room) obstacle(t *task, capacity, leaving cell.Amount) (obstacle string, lasting bool) {
	free := capacity.Minus(r.used)
	if d, exceeds := t.need().Exceeds(free.Plus(leaving)); exceeds {
		return fmt.Sprintf("it needs %s %s, and the machine has %s free", d, d.Format(t.need()[d]), d.Format(max(free[d]+leaving[d], 0))), true
	}
	for _, port := range t.placement.Ports {
		if holder := r.ports[port]; holder != nil && !holder.placement.Stopping() {
			return fmt.Sprintf("port %d belongs to another task", port), true
		} else if holder != nil {
			obstacle = fmt.Sprintf("waiting for a stopping task to free port %d", port)
		}
	}
	if d, exceeds := t.need().Exceeds(free); exceeds {
		obstacle = fmt.Sprintf("waiting for stopping tasks to free %s", d)
	}
	return obstacle, false
}
