package schedulers

import (
	"math/rand/v2"
	"slices"

	"borgcell/state"
)

// tour visits each machine once, in a random order.
type tour struct {
	slots                 []*state.Machine
	slot, stride, visited int
}

func newTour(slots []*state.Machine, random *rand.Rand) tour {
	t := tour{slots: slots}
	if len(slots) > 0 {
		// A stride that shares no factor with the count reaches every slot.
		for t.slot = random.IntN(len(slots)); t.stride == 0 || gcd(t.stride, len(slots)) != 1; {
			t.stride = 1 + random.IntN(len(slots))
		}
	}
	return t
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (t *tour) done() bool { return t.visited == len(t.slots) }

// next returns nil at the end.
func (t *tour) next() *state.Machine {
	for !t.done() {
		m := t.slots[t.slot]
		if t.visited, t.slot = t.visited+1, t.slot+t.stride; t.slot >= len(t.slots) {
			t.slot -= len(t.slots)
		}
		if m != nil {
			return m
		}
	}
	return nil
}

// recent is the machines that were chosen last. They are part full, so that using them again leaves others whole.
type recent struct {
	machines []*state.Machine
	next     int
}

const recentMachines = 128

func (r *recent) add(m *state.Machine) {
	switch {
	case slices.Contains(r.machines, m):
	case len(r.machines) < recentMachines:
		r.machines = append(r.machines, m)
	default:
		r.machines[r.next], r.next = m, (r.next+1)%recentMachines
	}
}
