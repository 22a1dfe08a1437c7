package state

import (
	"borgcell/cell"
)

// Machine is a machine's record and what is on it.
type Machine struct {
	*cell.Machine
	// Slot numbers the machine within this copy of the cell.
	Slot int
	// Stamp differs whenever anything that Check reads of the machine does. It is never zero.
	Stamp          uint32
	Capacity, Used cell.Amount
	// Placements is by id, and must not be changed.
	Placements map[uint64]*cell.Placement
	ports      map[uint32]struct{}
}

// Free returns the room that is left. It is negative where a machine has shrunk under its tasks.
func (m *Machine) Free() cell.Amount { return m.Capacity.Minus(m.Used) }

func (c *Cell) touch(m *Machine) {
	c.stamp = max(c.stamp+1, 1)
	m.Stamp = c.stamp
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
	c.capacity = c.capacity.Minus(m.Capacity)
	m.Machine, m.Capacity = record, record.Info.GetCapacity().Amount()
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
	if keep {
		c.capacity = c.capacity.Plus(m.Capacity)
		c.dueBy(record.QuarantinedUntilMs)
	} else {
		delete(c.machines, record.Name)
		c.slots[m.Slot], c.freeSlots = nil, append(c.freeSlots, m.Slot)
	}
	return old
}

func (m *Machine) portTaken(port uint32) bool {
	_, taken := m.ports[port]
	return taken
}

func (m *Machine) inPortRange(port uint32) bool {
	return port >= m.Info.GetPortLow() && port <= m.Info.GetPortHigh()
}

func (m *Machine) portRangeSize() int {
	if m.Info.GetPortLow() == 0 {
		return 0
	}
	return int(m.Info.PortHigh) - int(m.Info.PortLow) + 1
}

// hasPorts reports whether count ports of the range are free, besides the fixed ones.
func (m *Machine) hasPorts(count int, fixed []uint32) bool {
	free := m.portRangeSize()
	if free-len(m.ports)-len(fixed) >= count {
		return true
	}
	for port := range m.ports {
		if m.inPortRange(port) {
			free--
		}
	}
	for _, port := range fixed {
		if m.inPortRange(port) {
			free--
		}
	}
	return free >= count
}

// choosePorts numbers a placement's ports, once hasPorts has passed. Where it
// starts to look depends on the placement, so that one that found its port taken
// by a stranger gets another next time, and a freed port is not soon used again.
func (m *Machine) choosePorts(placementID uint64, wanted []*cell.Port, class *Class) []uint32 {
	const scatter = 0x9e3779b97f4a7c15
	var ports []uint32
	next := placementID * scatter >> 32
	for _, port := range wanted {
		number := port.Number
		for number == 0 {
			number = m.Info.PortLow + uint32(next%uint64(m.portRangeSize()))
			if next++; m.portTaken(number) || class.fixesPort(number) {
				number = 0
			}
		}
		ports = append(ports, number)
	}
	return ports
}
