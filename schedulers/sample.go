package schedulers

import (
	"time"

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
	tour   tour
	now    time.Time
	cache  *scoreCache
	found  []candidate
	cursor int
	// domains holds, for some attributes, every value among the machines that still fit, and maybe more.
	domains map[string]map[string]struct{}
}

func newSample(class *state.Class, tour tour, cache *scoreCache, now time.Time) *sample {
	return &sample{class: class, tour: tour, cache: cache, now: now}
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
			c.score = scoreOf(s.class, c.machine, s.now)
		}
		if !c.fits() {
			s.found = append(s.found[:s.cursor], s.found[s.cursor+1:]...)
			continue
		}
		if s.cursor++; !yield(*c) {
			return
		}
	}
	if s.tour.done() {
		return
	}
	scores := s.cache.of(s.class)
	for m := s.tour.next(); m != nil; m = s.tour.next() {
		// Whether a task may use held room depends on the time.
		if scores[m.Slot].stamp != m.Stamp || m.Hold != nil {
			scores[m.Slot] = scoreOf(s.class, m, s.now)
		}
		if c := (candidate{m, scores[m.Slot]}); c.fits() {
			if s.found = append(s.found, c); !yield(c) {
				return
			}
		}
	}
}

// noteDomains is for a finished sample.
func (s *sample) noteDomains(attrs []string) {
	if s.domains == nil {
		s.domains = map[string]map[string]struct{}{}
	}
	for _, attr := range attrs {
		s.domains[attr] = map[string]struct{}{}
		for _, c := range s.found {
			if value, ok := c.machine.Info.Attrs[attr]; ok {
				s.domains[attr][value] = struct{}{}
			}
		}
	}
}
