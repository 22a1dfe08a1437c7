package usage

import (
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// Step returns how often a cell is sampled: so seldom that it takes about a hundredth of a core.
func Step(c *state.Cell) time.Duration {
	const each = 50 * time.Microsecond
	wanted := time.Duration(c.PlacementCount()+2*(c.MeterCount()+c.MachineCount())) * each
	for _, step := range [...]time.Duration{MinStep, 10 * time.Second, 30 * time.Second, time.Minute} {
		if step >= wanted {
			return step
		}
	}
	return tiers[1].step
}

// MinStep is the step of a cell of up to about 80,000 tasks. Borglets report no more often.
const MinStep = 5 * time.Second

// Sample adds up a cell one machine at a time, so that commits go on meanwhile.
type Sample struct {
	frame *Frame
	kinds map[kindKey]*kind
	// Silent counts the machines that are taken for reachable, run tasks and have said nothing of their usage.
	Silent int
	// entries is by placement, for the machine at hand.
	entries map[uint64]int
}

type kindKey struct {
	job     uint64
	version uint32
	inAlloc bool
}

// kind sums up the placements of one version of a job.
type kind struct {
	spec   *cell.JobSpec
	demand cell.Amount
	level  int
	sum    [nonProd]int64
}

// NewSample returns one that has no machines.
func NewSample() *Sample {
	return &Sample{frame: newFrame(), kinds: map[kindKey]*kind{}, entries: map[uint64]int{}}
}

// Add takes a machine, and what it last reported, which may be nil.
func (s *Sample) Add(c *state.Cell, m *state.Machine, report *cell.Usage) {
	if report == nil {
		if report = (&cell.Usage{}); !m.Unreachable && len(m.Placements) > 0 {
			s.Silent++
		}
	}
	clear(s.entries)
	for i, id := range report.PlacementIds[:min(len(report.PlacementIds), len(report.CpuMillis), len(report.RamBytes))] {
		s.entries[id] = i
	}
	machine := s.frame.row(Machine(m.Name))
	for id, p := range m.Placements {
		if !state.Occupies(p) {
			continue
		}
		k := s.kindOf(c, p)
		asked := k.demand.Max(p.ResizedFrom.Amount())
		reserved := asked
		var one row
		if i, found := s.entries[id]; found {
			one[measured] = oneTask
			one.addPair(used, plausible(m, report.CpuMillis[i], report.RamBytes[i]))
			if i < len(report.ReservedCpuMillis) && i < len(report.ReservedRamBytes) {
				reserved = plausible(m, report.ReservedCpuMillis[i], report.ReservedRamBytes[i])
			}
		}
		one[tasks] = oneTask
		one.addPair(limit, asked)
		one.addPair(reservation, reserved)
		for i := range k.sum {
			if k.sum[i] += one[i]; p.AllocId == 0 { // An alloc's entry includes its tasks.
				machine[k.level+i] += one[i]
			}
		}
	}
	lends := m.ReclaimedIf(m.Lends(report.Reclaimed))
	beyond := machine.both(limit).Minus(m.Capacity)
	for d := range beyond {
		beyond[d] = min(max(beyond[d], 0), lends[d])
	}
	machine.addPair(capacity, m.Capacity)
	machine.addPair(lent, lends)
	machine.addPair(borrowed, beyond)
	share := *machine
	if m.Unreachable || m.Drain != nil { // The cell cannot use it.
		share[capacity], share[capacity+1] = 0, 0
	}
	s.frame.row(Cell()).add(&share, 1)
}

// plausible keeps a faulty borglet from upsetting the sums. A machine may well have more than it offers.
func plausible(m *state.Machine, cpu, ram int64) cell.Amount {
	const generous = 1000
	return cell.Amount{cell.CPU: min(max(cpu, 0), generous*m.Capacity[cell.CPU]), cell.RAM: min(max(ram, 0), generous*m.Capacity[cell.RAM])}
}

func (s *Sample) kindOf(c *state.Cell, p *cell.Placement) *kind {
	key := kindKey{p.JobId, p.Version, p.AllocId != 0}
	k := s.kinds[key]
	if k == nil {
		spec := c.VersionOf(p).Spec
		k = &kind{spec: spec, demand: spec.Resources.Amount(), level: nonProd}
		if s.kinds[key] = k; cell.IsProd(spec.GetPriority()) {
			k.level = prod
		}
	}
	return k
}

// Finish ends the sample. It passes to each, unless that is nil, what the tasks of a version of a job use, leaving out those in allocs.
func (s *Sample) Finish(each func(*cell.JobSpec, cell.Amount)) *Frame {
	s.frame.row(Cell()) // A cell with no machines is not a gap.
	for key, k := range s.kinds {
		var sum row
		copy(sum[k.level:], k.sum[:])
		if s.frame.row(Job(k.spec.JobName())).add(&sum, 1); key.inAlloc {
			continue
		}
		if s.frame.row(Owner(k.spec.Owner)).add(&sum, 1); each != nil {
			each(k.spec, sum.both(used))
		}
	}
	return s.frame
}
