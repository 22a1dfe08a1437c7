package schedulers

import (
	"cmp"
	"math"
	"slices"

	"borgcell/cell"
	"borgcell/constraints"
	"borgcell/state"
)

// gpuMix values a machine's free GPUs by how much of them the pool's tasks could still use.
type gpuMix struct {
	// perCPU and perRAM are how much GPU goes with a unit of each.
	perCPU, perRAM float64
	// shapes is in the order of their GPU requests.
	shapes []gpuShape
	// rules holds the shapes' distinct lists of constraints.
	rules [][]*constraints.Set
	// welcome holds the shapes that a machine's attributes admit, by which of the rules they match.
	welcome map[ruleSet][]gpuShape
	bySlot  []gpuMachine
}

// gpuShape is the tasks that ask for the same CPU, memory and GPUs, under the same constraints.
type gpuShape struct {
	cpu, ram, gpu int64
	rule          ruleSet
	weight        float64
}

// ruleSet has a bit for each of a mix's rules.
type ruleSet uint32

func (s *gpuShape) within(free *cell.Amount) bool {
	return s.cpu <= free[cell.CPU] && s.ram <= free[cell.RAM]
}

type gpuMachine struct {
	info   *cell.MachineInfo
	shapes []gpuShape
	// usable holds while the machine has the stamp.
	stamp  uint32
	usable float64
}

const (
	// These bound the cost of a score. The most common shapes are kept.
	maxGPUShapes, maxGPURules = 256, 32
	// ratioWeight is how much more it counts that a GPU has CPU and memory beside it than which shapes fit on it.
	ratioWeight = 4
)

// newGPUMix returns nil for a pool that has no GPUs.
func newGPUMix(pool *poolSurvey) *gpuMix {
	if len(pool.gpuMachines) == 0 {
		return nil
	}
	g := &gpuMix{welcome: map[ruleSet][]gpuShape{}}
	g.learnShapes(pool)
	var cpu, ram, gpu float64
	count := func(cpus, bytes, gpus int64, times float64) {
		cpu, ram, gpu = cpu+times*float64(cpus), ram+times*float64(bytes), gpu+times*float64(gpus)
	}
	for _, s := range g.shapes {
		count(s.cpu, s.ram, s.gpu, s.weight)
	}
	// Until a task asks for a GPU, take it that the machines were bought to suit.
	if len(g.shapes) == 0 {
		for _, m := range pool.gpuMachines {
			count(m.Capacity[cell.CPU], m.Capacity[cell.RAM], m.Capacity[cell.GPU], 1)
		}
	}
	g.perCPU, g.perRAM = gpu/max(cpu, 1), gpu/max(ram, 1)
	g.weighByScarcity(pool)
	return g
}

// learnShapes weighs each by its number of tasks.
func (g *gpuMix) learnShapes(pool *poolSurvey) {
	type key struct {
		demand cell.Amount
		rule   string
	}
	var keys []key
	tasks, rules := map[key]float64{}, map[string][]*constraints.Set{}
	for _, class := range pool.classes {
		if class.Demand[cell.GPU] == 0 {
			continue
		}
		k := key{demand: class.Demand}
		for _, set := range class.Constraints {
			k.rule += set.Text + "\x00"
		}
		if tasks[k] == 0 {
			keys, rules[k.rule] = append(keys, k), class.Constraints
		}
		tasks[k] += pool.tasks[class]
	}
	slices.SortStableFunc(keys, func(a, b key) int { return cmp.Compare(tasks[b], tasks[a]) })
	bits := map[string]ruleSet{}
	for _, k := range keys[:min(len(keys), maxGPUShapes)] {
		if bits[k.rule] == 0 && len(g.rules) < maxGPURules {
			bits[k.rule], g.rules = 1<<len(g.rules), append(g.rules, rules[k.rule])
		}
		if bits[k.rule] != 0 {
			g.shapes = append(g.shapes, gpuShape{k.demand[cell.CPU], k.demand[cell.RAM], k.demand[cell.GPU], bits[k.rule], tasks[k]})
		}
	}
	slices.SortStableFunc(g.shapes, func(a, b gpuShape) int { return cmp.Compare(a.gpu, b.gpu) })
}

// weighByScarcity makes each weight the shape's share of the tasks, over its share of the free GPUs.
func (g *gpuMix) weighByScarcity(pool *poolSurvey) {
	var tasks float64
	for _, s := range g.shapes {
		tasks += s.weight
	}
	// One device more keeps a shape that fits nowhere from weighing without bound.
	total, supply := int64(cell.WholeGPU), slices.Repeat([]int64{cell.WholeGPU}, len(g.shapes))
	var buffer [cell.MaxGPUs]int32
	for _, m := range pool.gpuMachines {
		free := m.Capacity.Minus(m.Used.Amount)
		if free[cell.GPU] <= 0 {
			continue
		}
		total += free[cell.GPU]
		matches, devices := g.matches(m), freeDevices(m, buffer[:0])
		var request, usable int64
		for i := range g.shapes {
			if s := &g.shapes[i]; matches&s.rule != 0 && s.within(&free) {
				if s.gpu != request {
					request, usable = s.gpu, usableBy(s.gpu, devices)
				}
				supply[i] += usable
			}
		}
	}
	for i := range g.shapes {
		g.shapes[i].weight *= float64(total) / float64(supply[i]) / tasks
	}
}

func (g *gpuMix) matches(m *state.Machine) (matches ruleSet) {
	for i, rule := range g.rules {
		if !slices.ContainsFunc(rule, func(set *constraints.Set) bool { return set.Verdict(m.Slot, m.Machine) != constraints.Matches }) {
			matches |= 1 << i
		}
	}
	return matches
}

func (g *gpuMix) machine(m *state.Machine) *gpuMachine {
	if missing := m.Slot + 1 - len(g.bySlot); missing > 0 {
		g.bySlot = append(g.bySlot, make([]gpuMachine, missing)...)
	}
	known := &g.bySlot[m.Slot]
	if known.info != m.Info {
		matches := g.matches(m)
		shapes, seen := g.welcome[matches]
		if !seen {
			shapes = slices.DeleteFunc(slices.Clone(g.shapes), func(s gpuShape) bool { return matches&s.rule == 0 })
			g.welcome[matches] = shapes
		}
		*known = gpuMachine{info: m.Info, shapes: shapes}
	}
	return known
}

func freeDevices(m *state.Machine, into []int32) []int32 {
	for _, device := range m.GPUs {
		into = append(into, int32(max(m.FreeOnGPU(&m.Used, device), 0)))
	}
	return into
}

// usableBy sums the devices that have room for their part of a request, if there are enough of them.
func usableBy(request int64, devices []int32) int64 {
	each, sum := int32(min(request, cell.WholeGPU)), int32(0)
	for _, free := range devices {
		if free >= each {
			sum += free
		}
	}
	if int64(sum) < request {
		return 0
	}
	return int64(sum)
}

// taker is the shapes with one GPU request for which a machine has the CPU and memory.
type taker struct {
	request int64
	weight  float64
}

func takersOf(shapes []gpuShape, free cell.Amount, into []taker) []taker {
	for i := range shapes {
		if s := &shapes[i]; !s.within(&free) {
			continue
		} else if last := len(into) - 1; last >= 0 && into[last].request == s.gpu {
			into[last].weight += s.weight
		} else {
			into = append(into, taker{s.gpu, s.weight})
		}
	}
	return into
}

func (g *gpuMix) usable(takers []taker, free cell.Amount, devices []int32) float64 {
	sum := ratioWeight * min(float64(free[cell.GPU]), float64(free[cell.CPU])*g.perCPU, float64(free[cell.RAM])*g.perRAM)
	for _, t := range takers {
		sum += t.weight * float64(usableBy(t.request, devices))
	}
	return sum / (1 + ratioWeight) / cell.WholeGPU
}

// loss returns how many usable devices a task that fits would take from m. For a share, it also returns the device where that is least.
func (g *gpuMix) loss(demand cell.Amount, m *state.Machine) (loss float64, device uint32) {
	var deviceBuffer [8]int32
	var takerBuffer [32]taker
	known, free, devices := g.machine(m), m.Capacity.Minus(m.Used.Amount).Plus(m.Reclaimed()), freeDevices(m, deviceBuffer[:0])
	if known.stamp != m.Stamp {
		known.stamp, known.usable = m.Stamp, g.usable(takersOf(known.shapes, free, takerBuffer[:0]), free, devices)
	}
	left := free.Minus(demand)
	takers := takersOf(known.shapes, left, takerBuffer[:0])
	if !isShare(demand) {
		count, _ := cell.PerGPU(demand[cell.GPU])
		for i := range devices {
			if count > 0 && devices[i] == cell.WholeGPU {
				devices[i], count = 0, count-1
			}
		}
		return known.usable - g.usable(takers, left, devices), 0
	}
	best, share := math.Inf(-1), int32(demand[cell.GPU])
	for i, room := range devices {
		if room < share || slices.Contains(devices[:i], room) {
			continue
		}
		devices[i] -= share
		usable := g.usable(takers, left, devices)
		if devices[i] = room; usable > best || usable == best && room < devices[device] {
			best, device = usable, uint32(i)
		}
	}
	return known.usable - best, device
}

func isShare(demand cell.Amount) bool { return demand[cell.GPU]%cell.WholeGPU != 0 }

// devicesFor returns nil where it makes no difference.
func (g *gpuMix) devicesFor(demand cell.Amount, m *state.Machine) []uint32 {
	if g == nil || !isShare(demand) {
		return nil
	}
	_, device := g.loss(demand, m)
	return []uint32{device}
}
