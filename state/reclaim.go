package state

import "borgcell/cell"

// Reclaimed returns how much of what prod has asked for other work may use.
func (m *Machine) Reclaimed() cell.Amount { return m.ReclaimedIf(m.lends) }

// ReclaimedIf is Reclaimed for a follower, whose copy of the cell has no soft records.
func (m *Machine) ReclaimedIf(lends cell.Amount) (amount cell.Amount) {
	amount[cell.CPU], amount[cell.RAM] = min(lends[cell.CPU], m.prod[cell.CPU]), min(lends[cell.RAM], m.prod[cell.RAM])
	return amount
}

// FreeFor returns the room that a class could have without evicting. It is negative where the
// machine has shrunk, prod has taken back what it lent, or victims have yet to go.
func (m *Machine) FreeFor(class *Class) cell.Amount { return m.free(class, m.Used.Amount, m.prod) }

// HasRoomFor goes by sums alone.
func (m *Machine) HasRoomFor(class *Class) bool { return class.Demand.FitsIn(m.FreeFor(class)) }

// free returns the room that a class would have if only some of the machine's placements were
// there. All work fits against reservations. Prod must also fit against prod's limits, so that
// only other work ever pays for a wrong estimate.
func (m *Machine) free(class *Class, used, prod cell.Amount) cell.Amount {
	free := m.Capacity.Minus(used)
	if m.lends[cell.CPU]|m.lends[cell.RAM] == 0 {
		return free
	}
	for d, lent := range m.Reclaimed() {
		// Prod that has gone may have been the very part that lent.
		if free[d] += max(lent-(m.prod[d]-prod[d]), 0); cell.IsProd(class.Priority) {
			free[d] = min(free[d], m.Capacity[d]-prod[d])
		}
	}
	return free
}

// KnowsItsRoom is false while prod may be lending an unknown amount. Nothing is evicted on such a guess.
func (m *Machine) KnowsItsRoom() bool { return m.reclaimed != nil || m.prod == cell.Amount{} }

// MayLendTo reports whether prod on the machine could yet leave room to the class.
func (m *Machine) MayLendTo(class *Class) bool {
	return !cell.IsProd(class.Priority) && m.Info.Isolation != "" && m.prod != cell.Amount{} && m.Suits(class)
}

// Lends returns what the cell makes of what a borglet says that it has reclaimed. It goes down to a
// round step of under 1% of the machine, so that noise in usage does not reach the commit loop.
func (m *Machine) Lends(reclaimed *cell.Resources) (amount cell.Amount) {
	for d, base := range [...]int64{cell.CPU: 10, cell.RAM: 2} {
		step := int64(1)
		for step*base*100 <= m.Capacity[d] {
			step *= base
		}
		amount[d] = min(max(reclaimed.Amount()[d], 0), m.Capacity[d]) / step * step
	}
	return amount
}

// Reclaim takes in what a borglet lends, or with nil that this is no longer known.
func (tx *Tx) Reclaim(m *Machine, reclaimed *cell.Resources) {
	if reclaimed == nil && m.reclaimed != nil {
		tx.remove(m.reclaimed.record())
	} else if reclaimed != nil && (m.reclaimed == nil || m.lends != m.Lends(reclaimed)) {
		tx.put((&Reclaimed{Machine: m.Name, Amount: m.Lends(reclaimed).Resources()}).record())
	}
}

func (c *Cell) setReclaimed(record *Reclaimed, keep bool) *Reclaimed {
	m := c.machines[record.Machine]
	old := m.reclaimed
	if m.reclaimed = nil; keep {
		m.reclaimed = record
	}
	m.lends = m.reclaimed.GetAmount().Amount()
	c.touch(m)
	return old
}
