package borglet

import (
	"cmp"
	"fmt"
	"slices"

	"borgcell/borglet/backlog"
	"borgcell/cell"
)

// room is the machine's own account of what is taken. A task holds its share
// from admission until nothing of it runs, through every restart.
type room struct {
	machine cell.Space
	ports   map[uint32]*task
	holders map[*task]struct{}
	queue   []*task
	// backlog has the opportunistic tasks, which wait apart and stand in nothing's way. evicted are those of them yet to be killed.
	backlog backlog.Queue
	evicted []*task
	// stale is set when something has happened that could admit or refuse a queued task.
	stale bool
}

// usage is what the holders take of one space: now, and once the stopping ones are gone.
type usage struct {
	now, staying cell.Load
	// The part of each that is prod's. In an alloc there is no such part.
	prodNow, prodStaying cell.Amount
}

// usages is by alloc id. That of the machine itself is under 0.
type usages map[uint64]*usage

// around returns the usage of the space that a task runs in.
func (all usages) around(t *task) *usage {
	if all[t.placement.AllocId] == nil {
		all[t.placement.AllocId] = &usage{}
	}
	return all[t.placement.AllocId]
}

func (all usages) add(t *task) {
	if t.placement.Opportunistic() {
		return
	}
	u := all.around(t)
	u.now.Add(t.need(), t.placement.Gpus, 1)
	if !t.placement.Stopping() {
		u.staying.Add(t.need(), t.placement.Gpus, 1)
	}
	if t.takesProdRoom() {
		u.prodNow = u.prodNow.Plus(t.need())
	}
	if t.lends() {
		u.prodStaying = u.prodStaying.Plus(t.need())
	}
}

func (r *room) usedWithout(except *task) usages {
	used := usages{}
	for t := range r.holders {
		if t != except {
			used.add(t)
		}
	}
	return used
}

// takesProdRoom is false for a tenant, whose alloc does the taking.
func (t *task) takesProdRoom() bool {
	return t.placement.AllocId == 0 && cell.IsProd(t.spec().GetPriority())
}

// prodRAM returns the sum of prod's memory limits.
func (r *room) prodRAM() (bytes int64) {
	for t := range r.holders {
		if t.takesProdRoom() {
			bytes += t.need()[cell.RAM]
		}
	}
	return bytes
}

func (t *task) need() cell.Amount { return t.spec().GetResources().Amount() }

func (r *room) enqueue(t *task) {
	t.stage = queued
	r.queue = append(r.queue, t)
	r.stale = true
}

func (r *room) hold(t *task) {
	r.holders[t] = struct{}{}
	for _, port := range t.placement.Ports {
		if r.ports[port] == nil {
			r.ports[port] = t
		}
	}
}

func (r *room) release(t *task) {
	r.stale = true
	delete(r.holders, t)
	r.backlog.Remove(t.id())
	for _, port := range t.placement.Ports {
		if r.ports[port] == t {
			delete(r.ports, port)
		}
	}
}

// admit starts each queued task that fits, and refuses each that would not fit
// even with every stopping task gone. It runs after a turn's orders, so that it
// makes no difference whether a victim is listed before or after its preemptor.
func (a *agent) admit() {
	// A refusal calls for another pass, since tasks may be waiting for a refused alloc.
	for r := &a.room; r.stale && len(r.queue) > 0; {
		r.stale = false
		used := r.usedWithout(nil)
		// Prod goes first, so that what is left over is not taken from it.
		slices.SortStableFunc(r.queue, func(a, b *task) int { return cmp.Compare(a.turn(), b.turn()) })
		r.queue = slices.DeleteFunc(r.queue, func(t *task) bool {
			if t.stage != queued {
				return true
			}
			switch obstacle, lasting := a.obstacle(t, used.around(t)); {
			case obstacle == "":
				r.hold(t)
				used.add(t)
				a.note(t, "")
				a.prepare(t)
			case lasting:
				a.finish(t, exitNow(cell.Exit_REFUSED, obstacle))
			default:
				a.note(t, obstacle)
			}
			return t.stage != queued
		})
	}
}

func (t *task) turn() int {
	if t.takesProdRoom() {
		return 0
	}
	return 1
}

// obstacle says what keeps a task from starting now, and whether waiting is pointless.
func (a *agent) obstacle(t *task, used *usage) (obstacle string, lasting bool) {
	if why := a.allocObjection(t); why != "" {
		return why, true
	}
	space, where := a.room.machine, "the machine"
	space.Capacity = space.Capacity.Plus(a.lending.reclaimed)
	if alloc := a.allocOf(t); alloc != nil {
		space, where = cell.Space{Capacity: alloc.need(), GPUs: alloc.placement.Gpus}, "its alloc"
		if alloc.stage != reserved {
			obstacle = "waiting for its alloc"
		}
	}
	now, staying := used.now, used.staying
	if t.takesProdRoom() {
		space.Capacity = a.room.machine.Capacity
		now.Amount, staying.Amount = used.seenByProd(a.lending.reclaimed)
	}
	if lack, short := t.shortage(space, &staying); short {
		if len(a.lending.unheard) > 0 {
			return "waiting to learn what is free after a restart of its borglet", false
		}
		return fmt.Sprintf("it needs %s, and %s has %s free", lack.need, where, lack.free), true
	}
	for _, port := range t.placement.Ports {
		if holder := a.room.ports[port]; holder != nil && !holder.placement.Stopping() {
			return fmt.Sprintf("port %d belongs to another task", port), true
		} else if holder != nil {
			obstacle = fmt.Sprintf("waiting for a stopping task to free port %d", port)
		}
	}
	if lack, short := t.shortage(space, &now); short {
		obstacle = "waiting for stopping tasks to free " + lack.what
	}
	return obstacle, false
}

// seenByProd returns what stands in a prod task's way. Non-prod that stays never does, for it
// can be evicted. Non-prod that is stopping does, as far as it is not in room that has been lent.
func (u *usage) seenByProd(reclaimed cell.Amount) (now, staying cell.Amount) {
	now, staying = u.prodNow, u.prodStaying
	for d := range now {
		if leaving := (u.now.Amount[d] - now[d]) - (u.staying.Amount[d] - staying[d]); leaving > 0 {
			now[d] = max(now[d], u.now.Amount[d]-reclaimed[d])
		}
	}
	return now, staying
}

// lack is a shortage in words.
type lack struct{ what, need, free string }

// shortage returns the first thing of which load leaves the task too little.
// Unlike a scheduler, the borglet cannot choose devices: it must be those of the placement.
func (t *task) shortage(space cell.Space, load *cell.Load) (lack, bool) {
	need := t.need()
	_, each := cell.PerGPU(need[cell.GPU])
	for _, device := range t.placement.Gpus {
		var free int64
		if slices.Contains(space.GPUs, device) {
			free = max(space.FreeOnGPU(load, device), 0)
		}
		if free < each {
			what := fmt.Sprintf("gpu device %d", device)
			return lack{what, cell.GPU.Format(each) + " of " + what, cell.GPU.Format(free)}, true
		}
	}
	if d, short := space.Shortage(load, need); short {
		return lack{d.String(), d.String() + " " + d.Format(need[d]), d.Format(max(space.Capacity[d]-load.Amount[d], 0))}, true
	}
	return lack{}, false
}
