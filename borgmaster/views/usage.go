package views

import (
	"iter"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Sample is one placement's entry in its machine's usage.
type Sample struct {
	*cell.Placement
	Used, Peak, Reserved cell.Amount
}

// Samples yields the entries of usage, which may be nil, for the placements that are still on m.
func Samples(m *state.Machine, usage *cell.Usage) iter.Seq[Sample] {
	return func(yield func(Sample) bool) {
		for i, id := range usage.GetPlacementIds() {
			at := func(cpu, ram []int64) (amount cell.Amount) {
				if i < len(cpu) && i < len(ram) {
					amount[cell.CPU], amount[cell.RAM] = cpu[i], ram[i]
				}
				return amount
			}
			p := m.Placements[id]
			if p != nil && !yield(Sample{p, at(usage.CpuMillis, usage.RamBytes), at(usage.PeakCpuMillis, usage.PeakRamBytes), at(usage.ReservedCpuMillis, usage.ReservedRamBytes)}) {
				return
			}
		}
	}
}

// MachineUsage adds up what a machine's tasks use.
func MachineUsage(m *state.Machine, usage *cell.Usage) (sum cell.Amount) {
	for sample := range Samples(m, usage) {
		if sample.AllocId == 0 { // An alloc's entry includes its tasks.
			sum = sum.Plus(sample.Used)
		}
	}
	return sum
}

// IsAlloc reports whether a sample only sums up those of the tasks inside it.
func IsAlloc(c *state.Cell, sample Sample) bool {
	return c.VersionOf(sample.Placement).Spec.Kind == cell.JobSpec_ALLOC_SET
}

// TaskUsage describes a sample.
func TaskUsage(c *state.Cell, sample Sample) *api.TaskUsage {
	spec := c.VersionOf(sample.Placement).Spec
	return &api.TaskUsage{
		Name: cell.TaskName(spec.JobName(), sample.Index), Machine: sample.Machine, Priority: spec.GetPriority(),
		Requested: spec.Resources, Reserved: sample.Reserved.Resources(), Used: sample.Used.Resources(), Peak: sample.Peak.Resources(),
	}
}
