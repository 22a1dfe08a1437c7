package borglet

import (
	"google.golang.org/protobuf/proto"

	"borgcell/borglet/backlog"
	"borgcell/borglet/keeper"
	"borgcell/cell"
)

// wait has a task that holds no room wait for some.
func (a *agent) wait(t *task) {
	switch {
	case !t.placement.Opportunistic():
		a.room.enqueue(t)
	case t.placement.Recalled():
		a.giveBack(t)
	default:
		t.stage = queued
		a.room.backlog.Add(t.placement, t.spec())
	}
}

// orderRecall gives a task back unless it has gone to the keeper. The order is not stored: the master repeats it on each new stream.
func (a *agent) orderRecall(t *task, order *cell.Placement) {
	if !order.Recalled() || t.placement.Recalled() || t.stage == ended {
		return
	}
	t.placement = proto.CloneOf(t.placement)
	t.placement.Ticket = order.Ticket
	if t.stage == queued {
		a.giveBack(t)
	} else if a.preparesAhead(t) {
		t.cancel()
	}
}

// giveBack is on disk before the master hears of it, so no later borglet can start the task here.
func (a *agent) giveBack(t *task) {
	a.finish(t, exitNow(cell.Exit_RETURNED, backlog.Returned(t.placement)))
}

// preparesAhead reports whether a task is being got ready while it has no room yet.
func (a *agent) preparesAhead(t *task) bool {
	_, holds := a.room.holders[t]
	return t.stage == preparing && !holds
}

// standBy has a task that is prepared wait for room.
func (a *agent) standBy(t *task, ready launchable) {
	t.stage, t.ready = queued, &ready
	a.note(t, "")
	if a.room.backlog.Ready(t.id()); ready.command.Container == nil {
		a.keeper.Expect(t.key(), keeper.Command{Group: a.confine(t, ready.command).Group})
	}
}

// spare returns what is left once all other work has its room, even work that has yet to be admitted.
func (a *agent) spare() cell.Amount {
	spare := a.room.machine.Capacity.Plus(a.lending.reclaimed)
	take := func(t *task) {
		if t.placement.AllocId == 0 && !t.placement.Opportunistic() {
			spare = spare.Minus(t.need())
		}
	}
	for t := range a.room.holders {
		take(t)
	}
	for _, t := range a.room.queue {
		if t.stage == queued {
			take(t)
		}
	}
	return spare
}

// tendBacklog fits the opportunistic tasks to the spare room. The next ones are prepared while they wait, so that only the keeper stands between one and the next.
func (a *agent) tendBacklog() {
	queue := &a.room.backlog
	if queue.Empty() || len(a.lending.unheard) > 0 {
		return
	}
	spare := a.spare()
	for _, id := range queue.Evict(spare) {
		a.room.evicted = append(a.room.evicted, a.tasks[id])
	}
	a.killEvicted()
	for _, id := range queue.Start(spare) {
		t := a.tasks[id]
		a.room.hold(t)
		a.launch(t, *t.ready)
		t.ready = nil
	}
	// Preparing a task's successor would take the processor from its start, so that waits until it runs.
	for t := range a.room.holders {
		if t.placement.Opportunistic() && t.stage == launched && t.meter == nil {
			spare = spare.Minus(t.need())
		}
	}
	for _, id := range queue.Prepare(spare) {
		a.prepare(a.tasks[id])
	}
}

// killEvicted allows no grace, since the work that has their room does not wait for them.
func (a *agent) killEvicted() {
	var unborn []*task
	for _, t := range a.room.evicted {
		if t.meter != nil {
			a.condemn(t, keeper.Verdict{Cause: cell.Exit_EVICTED, Reason: backlog.Evicted})
		} else if t.stage == launched { // The keeper has yet to tell of it.
			unborn = append(unborn, t)
		}
	}
	a.room.evicted = unborn
}
