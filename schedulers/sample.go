package schedulers

import (
	"math/rand/v2"

	"borgcell/state"
)

type candidate struct {
	machine *state.Machine
	score
}

// sample is the machines found to fit a class in one round. It grows on demand, visiting
// each machine once in a random order. Within a round machines only fill up, so one
// that has been passed over cannot come to fit, and a finished sample is complete.
type sample struct {
	class  *state.Class
	slots  []*state.Machine
	cache  *scoreCache
	found  []candidate
	cursor int

	slot, stride, visited int
}

func newSample(class *state.Class, slots []*state.Machine, cache *scoreCache, random *rand.Rand) *sample {
	s := &sample{class: class, slots: slots, cache: cache}
	if len(slots) > 0 {
		// A stride that shares no factor with the count reaches every slot.
		for s.slot = random.IntN(len(slots)); s.stride == 0 || gcd(s.stride, len(slots)) != 1; {
			s.stride = 1 + random.IntN(len(slots))
		}
	}
	return s
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// each yields every machine that fits, once, starting with those already found.
func (s *sample) each(yield func(candidate) bool) {
	// Going on from where the last call stopped shares out the found machines among the tasks.
	for left := len(s.found); left > 0; left-- {
		if s.cursor >= len(s.found) {
			s.cursor = 0
		}
		c := &s.found[s.cursor]
		if c.stamp != c.machine.Stamp {
			c.score = scoreOf(s.class, c.machine)
		}
		if !c.fits() {
			s.found = append(s.found[:s.cursor], s.found[s.cursor+1:]...)
			continue
		}
		if s.cursor++; !yield(*c) {
			return
		}
	}
	if s.visited == len(s.slots) {
		return
	}
	scores := s.cache.of(s.class, len(s.slots))
	for s.visited < len(s.slots) {
		m := s.slots[s.slot]
		if s.visited, s.slot = s.visited+1, s.slot+s.stride; s.slot >= len(s.slots) {
			s.slot -= len(s.slots)
		}
		if m == nil {
			continue
		}
		if scores[m.Slot].stamp != m.Stamp {
			scores[m.Slot] = scoreOf(s.class, m)
		}
		if c := (candidate{m, scores[m.Slot]}); c.fits() {
			if s.found = append(s.found, c); !yield(c) {
				return
			}
		}
	}
}
