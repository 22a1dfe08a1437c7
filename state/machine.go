package state

import (
	"cmp"
	"slices"

	"borgcell/allocs"
	"borgcell/cell"
)

// Machine is a machine's record and what is on it.
type Machine struct {
	*cell.Machine
	// Slot numbers the machine within this copy of the cell.
	Slot int
	// Stamp differs whenever anything that Check reads of the machine does. It is never zero.
	Stamp uint32
	// Orders rises whenever one of its placements changes in a way that its borglet must hear of.
	Orders uint32
	cell.Space
	// Used counts stopping placements and those that wait for them, and work in reclaimed room, so it can exceed the capacity. It leaves out opportunistic tasks.
	Used cell.Load
	// Placements is by id, and must not be changed.
	Placements map[uint64]*cell.Placement
	// Unknown is by id too. It counts in Used.
	Unknown map[uint64]*cell.Unknown
	// Hold is nil, or keeps room for Holder.
	Hold   *cell.Hold
	Holder *Job

	// prod is the part of Used that prod takes, and lends what reclaimed says other work may use of it.
	prod, lends cell.Amount
	reclaimed   *Reclaimed
	// tiers sums up the placements that are not inside an alloc, lowest priority first.
	tiers []tier
	// ports counts the placements that have each port: two while one waits for the other to stop.
	ports  map[uint32]int
	allocs map[uint64]*allocs.Contents
	// written counts the placements that write each host path.
	written map[string]int
	backlog backlog
}

// tier is a machine's placements of one priority.
type tier struct {
	priority   uint32
	placements int
	// staying leaves out those that are stopping, and lasting also those that will end by themselves.
	staying, lasting cell.Amount
}

// Inside returns what the tasks in one of the machine's allocs take.
func (m *Machine) Inside(allocID uint64) *cell.Load {
	if contents := m.allocs[allocID]; contents != nil {
		return &contents.Load
	}
	return &cell.Load{}
}

// HasTasksInAllocs reports whether anything is inside any of them.
func (m *Machine) HasTasksInAllocs() bool { return len(m.allocs) > 0 }

// count adds (1) or takes away (-1) a placement.
func (m *Machine) count(p *cell.Placement, v *version, sign int) {
	if p.Opportunistic() { // An unknown one gives way like any other.
		return
	}
	m.countWriters(v.Spec, sign)
	for _, port := range p.Ports {
		swap(&m.ports, port, m.ports[port]+sign, m.ports[port]+sign > 0)
	}
	if p.AllocId != 0 {
		contents := cmp.Or(m.allocs[p.AllocId], &allocs.Contents{})
		contents.Add(v.demand, p.Gpus, sign)
		contents.Tasks += sign
		swap(&m.allocs, p.AllocId, contents, contents.Tasks > 0)
		return
	}
	if m.Used.Add(v.demand, p.Gpus, sign); cell.IsProd(v.Spec.GetPriority()) {
		m.prod = m.prod.Plus(v.demand.Times(int64(sign)))
	}
	at, found := slices.BinarySearchFunc(m.tiers, v.Spec.GetPriority(), func(t tier, priority uint32) int { return cmp.Compare(t.priority, priority) })
	if !found {
		m.tiers = slices.Insert(m.tiers, at, tier{priority: v.Spec.GetPriority()})
	}
	t := &m.tiers[at]
	if demand := v.demand.Times(int64(sign)); !p.Stopping() {
		if t.staying = t.staying.Plus(demand); v.Spec.Kind != cell.JobSpec_BATCH {
			t.lasting = t.lasting.Plus(demand)
		}
	}
	if t.placements += sign; t.placements == 0 {
		m.tiers = slices.Delete(m.tiers, at, at+1)
	}
}

func (c *Cell) touch(m *Machine) {
	c.stamp = max(c.stamp+1, 1)
	m.Stamp = c.stamp
}

func (c *Cell) addCapacity(m *Machine, sign int64) {
	pool, amount := m.GetInfo().GetPool(), m.Capacity.Times(sign)
	c.capacity = c.capacity.Plus(amount)
	inPool := c.poolCapacity[pool].Plus(amount)
	swap(&c.poolCapacity, pool, inPool, inPool != cell.Amount{})
}

func (c *Cell) setMachine(record *cell.Machine, keep bool) *cell.Machine {
	m := c.machines[record.Name]
	if m == nil {
		m = &Machine{Slot: len(c.slots)}
		if last := len(c.freeSlots) - 1; last >= 0 {
			m.Slot, c.freeSlots = c.freeSlots[last], c.freeSlots[:last]
		} else {
			c.slots = append(c.slots, nil)
		}
		c.slots[m.Slot], c.machines[record.Name] = m, m
	}
	old := m.Machine
	if old == nil || old.Info != record.Info {
		for _, set := range c.sets {
			set.Invalidate(m.Slot)
		}
	}
	c.addCapacity(m, -1)
	m.Machine, m.Space = record, cell.MachineSpace(record.Info.GetCapacity().Amount())
	c.touch(m)
	if old.GetUnreachable() != record.Unreachable {
		c.reachChanges++
	}
	if old.GetUnreachable() {
		c.unreachable--
	}
	if keep && record.Unreachable {
		c.unreachable++
	}
	if old != nil {
		c.surveys[old.Survey]--
	}
	if keep {
		c.surveys[record.Survey]++
		c.addCapacity(m, 1)
		c.quarantinesDue.by(record.QuarantinedUntilMs)
	} else {
		delete(c.machines, record.Name)
		c.slots[m.Slot], c.freeSlots = nil, append(c.freeSlots, m.Slot)
	}
	swap(&c.draining, m, struct{}{}, keep && record.Drain != nil && record.Drain.Phase != cell.Drain_DRAINED)
	c.assessMachine(m)
	return old
}
