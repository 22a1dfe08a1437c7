package cell

import "slices"

const (
	// WholeGPU is one device, in the GPU dimension's unit.
	WholeGPU = 1000
	// MaxGPUs is the most devices that a machine can have.
	MaxGPUs = 64
)

// PerGPU splits a request into how many devices it takes, and how much of each.
func PerGPU(request int64) (devices int, each int64) {
	return int((request + WholeGPU - 1) / WholeGPU), min(request, WholeGPU)
}

// Load is what some placements take together, of a machine or of an alloc.
type Load struct {
	Amount
	// gpus is the part of Amount[GPU] on each device.
	gpus []int64
}

// Add adds (1) or takes away (-1) one placement's demand, whose GPU part lies on the given devices.
func (l *Load) Add(demand Amount, devices []uint32, sign int) {
	l.Amount = l.Plus(demand.Times(int64(sign)))
	_, each := PerGPU(demand[GPU])
	for _, device := range devices {
		if missing := int(device) + 1 - len(l.gpus); missing > 0 {
			l.gpus = append(l.gpus, make([]int64, missing)...)
		}
		l.gpus[device] += each * int64(sign)
	}
}

// OnGPU returns the load on one device.
func (l *Load) OnGPU(device uint32) int64 {
	if int(device) < len(l.gpus) {
		return l.gpus[device]
	}
	return 0
}

// Clone returns a load that can be changed apart from l.
func (l *Load) Clone() Load { return Load{l.Amount, slices.Clone(l.gpus)} }

// Space is what a load has to fit in: a machine or an alloc.
type Space struct {
	Capacity Amount
	// GPUs lists its devices, over which Capacity[GPU] is split evenly.
	GPUs []uint32
}

var allGPUs = func() (devices []uint32) {
	for device := range uint32(MaxGPUs) {
		devices = append(devices, device)
	}
	return devices
}()

// MachineSpace returns the space of a machine with that capacity.
func MachineSpace(capacity Amount) Space {
	return Space{capacity, allGPUs[:min(capacity[GPU]/WholeGPU, MaxGPUs)]}
}

// Lacks reports whether demand does not fit beside load in one dimension. Asking for none of it always fits.
func (s *Space) Lacks(load *Load, demand Amount, d Dimension) bool {
	if d != GPU || demand[d] == 0 {
		return demand[d] > 0 && demand[d] > s.Capacity[d]-load.Amount[d]
	}
	devices, each := PerGPU(demand[GPU])
	for _, device := range s.GPUs {
		if s.FreeOnGPU(load, device) >= each {
			devices--
		}
	}
	return devices > 0
}

// Shortage returns the first dimension in which demand does not fit beside load.
func (s *Space) Shortage(load *Load, demand Amount) (Dimension, bool) {
	for d := range Dimensions {
		if s.Lacks(load, demand, d) {
			return d, true
		}
	}
	return 0, false
}

// FreeOnGPU returns what load leaves of one of the space's devices.
func (s *Space) FreeOnGPU(load *Load, device uint32) int64 {
	return min(s.Capacity[GPU], WholeGPU) - load.OnGPU(device)
}

// TakesOn reports whether devices are as many of the space's as demand asks for, each with room for its part.
func (s *Space) TakesOn(load *Load, demand Amount, devices []uint32) bool {
	count, each := PerGPU(demand[GPU])
	for i, device := range devices {
		if !slices.Contains(s.GPUs, device) || slices.Contains(devices[:i], device) || s.FreeOnGPU(load, device) < each {
			return false
		}
	}
	return len(devices) == count
}

// ChooseGPUs picks the devices for a demand that fits. A share goes on the fullest device that takes it, to leave whole ones free.
func (s *Space) ChooseGPUs(load *Load, demand Amount) []uint32 {
	count, each := PerGPU(demand[GPU])
	if count == 0 {
		return nil
	}
	usable := slices.DeleteFunc(slices.Clone(s.GPUs), func(device uint32) bool { return s.FreeOnGPU(load, device) < each })
	slices.SortStableFunc(usable, func(a, b uint32) int { return int(load.OnGPU(b) - load.OnGPU(a)) })
	return slices.Clip(usable[:count])
}
