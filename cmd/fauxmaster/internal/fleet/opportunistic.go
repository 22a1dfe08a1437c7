package fleet

import (
	"borgcell/borglet/backlog"
	"borgcell/cell"
)

// enqueue has an opportunistic task wait for spare room.
func (m *machine) enqueue(t *task, progress *cell.Progress) {
	m.board.Queued(t.placement.Id)
	if m.report(t, progress); t.placement.Recalled() {
		m.recall(t, t.placement)
	} else {
		m.backlog.Add(t.placement, t.spec)
	}
}

func (m *machine) recall(t *task, order *cell.Placement) {
	if t.placement.Ticket = order.Ticket; t.placement.Queued() {
		m.end(t, &cell.Exit{Cause: cell.Exit_RETURNED, Reason: backlog.Returned(order)})
	}
}

func (m *machine) tendBacklog() {
	if m.backlog.Empty() {
		return
	}
	spare := m.board.Info().Capacity.Amount()
	for _, t := range m.tasks {
		if t.running() && t.placement.AllocId == 0 && !t.placement.Opportunistic() {
			spare = spare.Minus(t.spec.GetResources().Amount())
		}
	}
	for _, id := range m.backlog.Evict(spare) {
		m.end(m.tasks[id], &cell.Exit{Cause: cell.Exit_EVICTED, Reason: backlog.Evicted})
	}
	// Each pass starts what it has prepared, which makes it the turn of others to be.
	for started := true; started; {
		for _, id := range m.backlog.Prepare(spare) {
			m.backlog.Ready(id)
		}
		ids := m.backlog.Start(spare)
		for _, id := range ids {
			t := m.tasks[id]
			m.launch(t, &cell.Progress{Restarts: t.placement.Progress.Restarts, Exit: t.placement.Progress.Exit})
		}
		started = len(ids) > 0
	}
}
