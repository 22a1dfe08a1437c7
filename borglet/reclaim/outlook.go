package reclaim

import (
	"math"

	"borgcell/cell"
)

// outlook is what a reservation of one resource is worked out from, for one task or for many.
type outlook struct {
	// peaks has the current slot's, and those of the slots behind and ahead. Summed over tasks slot
	// by slot, they show which peaks coincide, and stay right whichever tasks come and go.
	peaks         [1 + slotsBehind + 1 + slotsAhead]float64
	level, margin float64
	limit         int64
}

// outlook returns the task's outlook, and how far above its level it may burst.
func (h *history) outlook(d cell.Dimension, slot int) (o outlook, burst float64) {
	s, tuned, limit := &h.Series[d], &tuning[d], float64(h.Limit[d])
	grown := func(used float64) float64 {
		return lesser(limit, growth*used+tuned.swing*(used-lesser(used, s.Mean)))
	}
	unlearnt := 1 - h.Watched/learningTime.Seconds()
	o.limit, o.level, o.margin = h.Limit[d], grown(s.Level), limit*(tuned.margin+unlearnt*tuned.learningMargin)
	o.peaks[0] = grown(float64(s.Current))
	for i := range len(o.peaks) - 1 {
		o.peaks[1+i] = grown(float64(s.Day[(slot+slotsPerDay-slotsBehind+i)%slotsPerDay]))
	}
	return o, tuned.burst * max(0, min(s.Peak, limit)-s.Level)
}

// lesser is min without its care for NaN and -0, which is slow.
func lesser(a, b float64) float64 {
	if a < b {
		return a
	}
	return b
}

func (o *outlook) add(other *outlook) {
	for i := range o.peaks {
		o.peaks[i] += other.peaks[i]
	}
	o.level += other.level
	o.margin += other.margin
	o.limit += other.limit
}

// reservation is the predicted peak plus a margin, within the limit.
func (o *outlook) reservation(burst float64) int64 {
	predicted := o.level + burst
	for _, peak := range &o.peaks {
		if peak > predicted {
			predicted = peak
		}
	}
	if wanted := math.Ceil(predicted + o.margin); wanted < float64(o.limit) {
		return int64(wanted)
	}
	return o.limit
}
