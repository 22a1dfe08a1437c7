package schedulers

import (
	"math"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"borgcell/cell"
	"borgcell/constraints"
	"borgcell/state"
)

// score is what a class makes of a machine, for as long as the machine keeps its stamp.
type score struct {
	stamp      uint32
	preference int32
	// waste is lower for a better fit, and infinite where there is none.
	waste float32
}

func (s score) fits() bool { return s.waste <= math.MaxFloat32 }

func scoreOf(class *state.Class, m *state.Machine, mix *mix, now time.Time) score {
	result := score{stamp: m.Stamp, waste: float32(math.Inf(1))}
	// The sums come first, since they lie nearer in memory and rule out most of a busy cell.
	if m.HasRoomFor(class) && state.CheckClass(class, m, now).Cause == state.Fits {
		result.preference, result.waste = preferenceOf(class, m), mix.waste(class, m)
	}
	return result
}

// Waste is in units of the task's own size. These are what else is worth as much.
const (
	// An empty machine is this much worse than one that the task would fill.
	looseWaste = 0.1
	// fetchWaste is for a machine that has none of the task's packages.
	fetchWaste = 0.25
	// gpuWaste is for each device that the pool's tasks could have used.
	gpuWaste = 160
)

// waste is mostly how much the task takes of the machine's usable room, which is the least
// of its free resources, each at the workload's ratio. What the machine has too much of comes free.
func (x *mix) waste(class *state.Class, m *state.Machine) float32 {
	free := m.FreeFor(class)
	before, after, size := math.MaxFloat64, math.MaxFloat64, math.SmallestNonzeroFloat64
	for d, perUnit := range &x.perUnit {
		if perUnit > 0 {
			has, takes := float64(free[d])*perUnit, float64(class.Demand[d])*perUnit
			before, after, size = min(before, has), min(after, has-takes), max(size, takes)
		}
	}
	left := float64(max(free[x.scarcest]-class.Demand[x.scarcest], 0)) * x.perUnit[x.scarcest]
	waste := (before-after)/size + looseWaste*left/(left+size)
	if x.gpus != nil && free[cell.GPU] > 0 {
		loss, _ := x.gpus.loss(class.Demand, m)
		waste += gpuWaste * loss
	}
	return float32(waste)
}

func preferenceOf(class *state.Class, m *state.Machine) (weight int32) {
	for _, preference := range class.Preferences {
		if preference.Verdict(m.Slot, m.Machine) == constraints.Matches {
			weight += preference.Weight
		}
	}
	return weight
}

const cachedClasses = 64

// scoreCache keeps the scores of the classes scheduled last.
type scoreCache struct {
	cell    *state.Cell
	classes *simplelru.LRU[*state.Class, *classScores]
	// last spares a run of like tasks the look-up.
	last *classScores
	// off is for measuring what the cache is worth.
	off bool
}

type classScores struct {
	class  *state.Class
	mix    *mix
	bySlot []score
}

func newScoreCache(c *state.Cell) *scoreCache {
	classes, _ := simplelru.NewLRU[*state.Class, *classScores](cachedClasses, nil) // Fails only for a size below 1.
	return &scoreCache{cell: c, classes: classes, last: &classScores{}}
}

// of returns a class's scores under a mix, by machine slot. They may be handed to another class by a later call.
func (c *scoreCache) of(class *state.Class, mix *mix) []score {
	scores, known := c.last, c.last.class == class
	if !known {
		scores, known = c.classes.Get(class)
	}
	if !known {
		if scores = new(classScores); c.classes.Len() == cachedClasses {
			_, scores, _ = c.classes.RemoveOldest()
		}
		c.classes.Add(class, scores)
	}
	if !known || scores.mix != mix {
		clear(scores.bySlot)
	}
	if missing := len(c.cell.Slots()) - len(scores.bySlot); missing > 0 {
		scores.bySlot = append(scores.bySlot, make([]score, missing)...)
	}
	scores.class, scores.mix, c.last = class, mix, scores
	return scores.bySlot
}
