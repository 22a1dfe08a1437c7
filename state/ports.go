package state

import "borgcell/cell"

func (m *Machine) portTaken(port uint32) bool { return m.ports[port] > 0 }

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
