package state

import (
	"cmp"
	"slices"
	"time"

	"borgcell/cell"
)

// Occupant is a placement that takes room of its machine, and not of an alloc.
type Occupant struct {
	*cell.Placement
	Spec   *cell.JobSpec
	Demand cell.Amount
}

// Priority returns that of the version that it runs.
func (o Occupant) Priority() uint32 { return o.Spec.GetPriority() }

// EndsByItself reports whether its room will come free with nobody's help.
func (o Occupant) EndsByItself() bool { return o.Spec.Kind == cell.JobSpec_BATCH }

// MakesRoomFor reports whether its end alone frees all that a task of the class asks for.
func (o Occupant) MakesRoomFor(class *Class) bool { return class.Demand.FitsIn(o.Demand) }

// Age returns how long its current launch has run.
func (o Occupant) Age(now time.Time) time.Duration {
	if o.Progress.GetPhase() != cell.Progress_RUNNING {
		return 0
	}
	return max(now.Sub(time.UnixMilli(o.ReportedMs)), 0)
}

// Deadline returns when its time limit will have ended it, if it has one.
func (o Occupant) Deadline(now time.Time) (time.Time, bool) {
	spent := o.Past.GetRetriesSpent() + o.Progress.GetRestarts()
	left := runtime(o.Spec, o.Spec.Retries-min(spent, o.Spec.Retries))
	return now.Add(left - o.Age(now)), left > 0
}

// Occupants returns a machine's occupants that are neither stopping nor opportunistic, oldest first.
func (c *Cell) Occupants(m *Machine) []Occupant {
	occupants := make([]Occupant, 0, len(m.Placements))
	for _, p := range m.Placements {
		if p.AllocId == 0 && !p.Stopping() && !p.Opportunistic() {
			occupants = append(occupants, c.Occupant(p))
		}
	}
	return oldestFirst(occupants)
}

func oldestFirst(occupants []Occupant) []Occupant {
	slices.SortFunc(occupants, func(a, b Occupant) int { return cmp.Compare(a.Id, b.Id) })
	return occupants
}

// Occupant returns a placement of the cell as one.
func (c *Cell) Occupant(p *cell.Placement) Occupant {
	v := c.versions[versionKey{p.JobId, p.Version}]
	return Occupant{p, v.Spec, v.sizedFor(p).demand}
}

// Trial asks whether a class would fit on a machine that Suits it, if only some occupants were there.
type Trial struct {
	// Reclaims lets the task pass another owner's hold, as one that takes back a minimum may.
	Reclaims bool

	machine *Machine
	class   *Class
	load    cell.Load
	prod    cell.Amount
	// clashes counts the class's fixed ports and written paths that others have, and ports all that they have of the machine's range.
	clashes, ports int
}

// NewTrial begins with the given occupants. Unknown placements, and the ports of tasks inside allocs, always count.
func NewTrial(class *Class, m *Machine, occupants []Occupant) *Trial {
	t := EmptyTrial(class, m)
	for _, occupant := range occupants {
		t.Add(occupant)
	}
	if len(m.Unknown) > 0 {
		t.addUnknown()
	}
	if len(class.FixedPorts)+class.AnyPorts > 0 && len(m.allocs) > 0 {
		for _, p := range m.Placements {
			if p.AllocId != 0 && !p.Stopping() {
				t.countPorts(p, 1)
			}
		}
	}
	return t
}

// EmptyTrial begins with nothing at all on the machine.
func EmptyTrial(class *Class, m *Machine) *Trial { return &Trial{machine: m, class: class} }

// Add puts an occupant there.
func (t *Trial) Add(o Occupant) { t.count(o, 1) }

// Remove takes away occupants that are there.
func (t *Trial) Remove(occupants ...Occupant) {
	for _, o := range occupants {
		t.count(o, -1)
	}
}

func (t *Trial) count(o Occupant, sign int) {
	if t.load.Add(o.Demand, o.Gpus, sign); cell.IsProd(o.Priority()) {
		t.prod = t.prod.Plus(o.Demand.Times(int64(sign)))
	}
	if t.countPorts(o.Placement, sign); len(t.class.Mounts) > 0 && t.class.writesWith(o.Spec) {
		t.clashes += sign
	}
}

func (t *Trial) countPorts(p *cell.Placement, sign int) {
	for _, port := range p.Ports {
		if t.class.fixesPort(port) {
			t.clashes += sign
		}
		if t.machine.inPortRange(port) {
			t.ports += sign
		}
	}
}

// Fits reports whether one task could be placed now, beside the trial's occupants and the machine's hold.
func (t *Trial) Fits(now time.Time) bool {
	m := t.machine
	passes := t.Reclaims && m.Hold != nil && m.Holder.Class.Priority == t.class.Priority && m.Holder.Class.Owner != t.class.Owner
	return t.Room(1) == 1 && (t.class.AnyPorts == 0 || m.hasPorts(t.class.AnyPorts, t.class.FixedPorts)) &&
		(passes || !m.heldAgainst(t.class, t.load.Amount, t.prod, now))
}

// Needed puts back, in order, each of some removed occupants that the task leaves room for, and returns the rest.
func (t *Trial) Needed(removed []Occupant, now time.Time) (needed []Occupant) {
	for _, occupant := range removed {
		if t.Add(occupant); !t.Fits(now) {
			t.Remove(occupant)
			needed = append(needed, occupant)
		}
	}
	return needed
}

// Room returns how many tasks, up to a limit, there would be room for.
func (t *Trial) Room(limit uint32) uint32 {
	m, demand := t.machine, t.class.Demand
	if t.clashes > 0 {
		return 0
	}
	count := int64(limit)
	if len(t.class.FixedPorts) > 0 {
		count = min(count, 1)
	}
	if t.class.AnyPorts > 0 {
		count = min(count, int64((m.portRangeSize()-t.ports)/t.class.AnyPorts))
	}
	free := m.free(t.class, t.load.Amount, t.prod)
	for d, need := range demand {
		if need > 0 && cell.Dimension(d) != cell.GPU {
			count = min(count, free[d]/need)
		}
	}
	if devices, each := cell.PerGPU(demand[cell.GPU]); devices > 0 {
		var shares int64
		for _, device := range m.GPUs {
			shares += max(m.FreeOnGPU(&t.load, device), 0) / each
		}
		count = min(count, shares/int64(devices))
	}
	return uint32(max(count, 0))
}

// Unevicted is the level of a task that needs only what is stopping already.
const Unevicted = -1

// EvictionLevel returns a lower bound, from sums alone, on the highest priority that would have to
// be evicted for a task of the class. It fails if the machine has nothing that the class could evict,
// or if that would not be enough. With equals, tasks of the class's own priority count too.
func (m *Machine) EvictionLevel(class *Class, equals bool) (level int, ok bool) {
	evicts := func(t *tier) bool {
		return cell.Evicts(class.Priority, t.priority) || equals && t.priority == class.Priority
	}
	if len(m.tiers) == 0 || !evicts(&m.tiers[0]) || !m.KnowsItsRoom() {
		return 0, false
	}
	var staying sums
	for i := range m.tiers {
		staying.add(m.tiers[i].priority, m.tiers[i].staying)
	}
	level = Unevicted
	for i := 0; !class.Demand.FitsIn(m.free(class, staying.all, staying.prod)); i++ {
		if i == len(m.tiers) || !evicts(&m.tiers[i]) {
			return 0, false
		}
		staying.add(m.tiers[i].priority, m.tiers[i].staying.Times(-1))
		level = int(m.tiers[i].priority)
	}
	return level, true
}

// MayComeFree reports, from sums alone, whether tasks of the class would fit once all had gone that ends by itself or that it may evict.
func (m *Machine) MayComeFree(class *Class, tasks uint32) bool {
	var lasting sums
	for i := range m.tiers {
		if !cell.Evicts(class.Priority, m.tiers[i].priority) {
			lasting.add(m.tiers[i].priority, m.tiers[i].lasting)
		}
	}
	return class.Demand.Times(int64(tasks)).FitsIn(m.free(class, lasting.all, lasting.prod))
}

type sums struct{ all, prod cell.Amount }

func (s *sums) add(priority uint32, amount cell.Amount) {
	if s.all = s.all.Plus(amount); cell.IsProd(priority) {
		s.prod = s.prod.Plus(amount)
	}
}
