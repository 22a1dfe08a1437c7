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

func scoreOf(class *state.Class, m *state.Machine, now time.Time) score {
	result := score{stamp: m.Stamp, waste: float32(math.Inf(1))}
	if state.CheckClass(class, m, now).Cause != state.Fits {
		return result
	}
	result.preference = preferenceOf(class, m)
	// Fill machines up, but evenly: CPU that is left with no memory to go with it is stranded, and so is the reverse.
	left := m.FreeFor(class).Minus(class.Demand)
	cpu := float64(left[cell.CPU]) / float64(max(m.Capacity[cell.CPU], 1))
	ram := float64(left[cell.RAM]) / float64(max(m.Capacity[cell.RAM], 1))
	waste := (cpu+ram)/2 + math.Abs(cpu-ram)/2
	// CPU and memory beside a free GPU are worth more than elsewhere.
	if left[cell.GPU] > 0 {
		waste += float64(left[cell.GPU]) / float64(m.Capacity[cell.GPU])
	}
	result.waste = float32(waste)
	return result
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

// scoreCache keeps the scores of the classes scheduled last, by machine slot.
type scoreCache struct {
	cell    *state.Cell
	classes *simplelru.LRU[*state.Class, []score]
}

func newScoreCache(c *state.Cell) *scoreCache {
	classes, _ := simplelru.NewLRU[*state.Class, []score](cachedClasses, nil) // Fails only for a size below 1.
	return &scoreCache{c, classes}
}

// of returns a class's scores. They may be handed to another class by a later call.
func (c *scoreCache) of(class *state.Class) []score {
	slots := len(c.cell.Slots())
	scores, known := c.classes.Get(class)
	if known && len(scores) >= slots {
		return scores
	}
	if !known && c.classes.Len() == cachedClasses {
		_, scores, _ = c.classes.RemoveOldest()
		clear(scores)
	}
	scores = append(scores, make([]score, max(0, slots-len(scores)))...)
	c.classes.Add(class, scores)
	return scores
}
