package state

import (
	"fmt"
	"maps"

	"borgcell/cell"
)

const (
	// queueDepth is how many opportunistic tasks may wait on a machine for each that it has room to run.
	queueDepth = 8
	// maxBacklog bounds a machine's opportunistic tasks, however small they are.
	maxBacklog = 4096

	// runMemory is about how many of a job's latest runs make up its mean.
	runMemory = 8
)

// backlog is a machine's opportunistic placements, queued or running. They take none of its room.
type backlog struct {
	demand     cell.Amount
	placements map[uint64]struct{}
}

func (b *backlog) count(p *cell.Placement, demand cell.Amount, sign int) {
	b.demand = b.demand.Plus(demand.Times(int64(sign)))
	swap(&b.placements, p.Id, struct{}{}, sign > 0)
}

// Backlog returns a machine's opportunistic placements, oldest first.
func (c *Cell) Backlog(m *Machine) []Occupant {
	tasks := make([]Occupant, 0, len(m.backlog.placements))
	for id := range m.backlog.placements {
		tasks = append(tasks, c.Occupant(m.Placements[id]))
	}
	return oldestFirst(tasks)
}

// BacklogSize counts them.
func (m *Machine) BacklogSize() int { return len(m.backlog.placements) }

// Spare returns the room in which opportunistic tasks may run now.
func (m *Machine) Spare() cell.Amount { return m.FreeFor(&Class{}) }

// SpareAfterBatch returns what Spare will be once the batch tasks have ended, if no others come.
func (m *Machine) SpareAfterBatch() cell.Amount {
	var lasting sums
	for i := range m.tiers {
		lasting.add(m.tiers[i].priority, m.tiers[i].lasting)
	}
	return m.free(&Class{}, lasting.all, lasting.prod)
}

// QueueRoom returns the room that the tasks of an opportunistic class queue for.
func (m *Machine) QueueRoom(class *Class) cell.Amount {
	if spare := m.Spare(); class.Demand.FitsIn(spare) {
		return spare
	}
	return m.SpareAfterBatch()
}

// queueShortages takes the place of shortages for an opportunistic class. A hold is no obstacle, since the task gives way to the holder.
func (m *Machine) queueShortages(class *Class, more more) bool {
	room, roomy, full := m.QueueRoom(class), true, m.BacklogSize() >= maxBacklog
	for d := range cell.Dimensions {
		switch need := class.Demand[d]; {
		case need == 0:
		case need > room[d]:
			if roomy = false; !more(Refusal{Cause: NoRoom, Dimension: d}) {
				return false
			}
		case m.backlog.demand[d]+need > room[d]/need*need*(1+queueDepth):
			full = true
		}
	}
	return !roomy || !full || more(Refusal{Cause: QueueFull})
}

// Recall asks for a queued task back.
type Recall struct {
	Machine     string
	PlacementID uint64
	// Reason is a phrase for people.
	Reason string
}

// Recall reports whether the task was still queued. It stays so until its borglet has given it up, or says that it has started.
func (tx *Tx) Recall(recall Recall) bool {
	p := tx.current(&cell.Placement{Machine: recall.Machine, Id: recall.PlacementID})
	if !p.Queued() || p.Recalled() {
		return false
	}
	tx.updatePlacement(p, func(p *cell.Placement) { p.Ticket.Recall = recall.Reason })
	return true
}

// meanRunAfter takes a task that has succeeded into its job's mean run time. Both of its times are by its machine's clock.
func meanRunAfter(meanMs int64, ended *cell.Placement) int64 {
	if !ended.Opportunistic() || ended.Progress.StartedMs == 0 {
		return meanMs
	}
	ranMs := max(ended.Progress.Exit.AtMs-ended.Progress.StartedMs, 1)
	switch {
	case meanMs == 0:
		return ranMs
	case ranMs > meanMs: // Each step rounds towards the run, or a mean of a few milliseconds would never move.
		return meanMs + (ranMs-meanMs+runMemory-1)/runMemory
	}
	return meanMs - (meanMs-ranMs+runMemory-1)/runMemory
}

func (c *Cell) verifyBacklog(m, rebuilt *Machine) error {
	if m.backlog.demand != rebuilt.backlog.demand || !maps.Equal(m.backlog.placements, rebuilt.backlog.placements) {
		return fmt.Errorf("the backlog of %s has drifted", m.Name)
	}
	for _, p := range m.Placements {
		if p.Opportunistic() != c.VersionOf(p).Spec.Opportunistic {
			return fmt.Errorf("placement %d has a ticket that it should not, or lacks one", p.Id)
		}
	}
	return nil
}
