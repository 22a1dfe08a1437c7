package reclaim

import (
	"math"
	"time"
)

// tick is the passage of time between two samples, worked out once for all tasks.
type tick struct {
	now            time.Time
	lastSlot, slot int
	// In seconds. Watched is elapsed without the gaps, in which nothing was learnt or disproved.
	window, elapsed, watched float64
	// peakKept is the share of a long-term peak that is left.
	peakKept float64
	// weight is the new sample's share of an average.
	weight [resources]float64
}

func newTick(last, now time.Time, window time.Duration) tick {
	elapsed := max(0, now.Sub(last)) // The clock may have been set back.
	t := tick{
		now: now, lastSlot: slotOf(last), slot: slotOf(now),
		window: window.Seconds(), elapsed: elapsed.Seconds(), watched: min(elapsed, slotLength).Seconds(),
	}
	t.peakKept = math.Exp2(-t.watched / peakHalfLife.Seconds())
	for d := range resources {
		t.weight[d] = 1
		if averaging := tuning[d].averaging; averaging > 0 {
			t.weight[d] -= math.Exp(-t.elapsed / averaging.Seconds())
		}
	}
	return t
}

// slotOf goes by the time of day alone, so a gap or a clock step leaves the slots it skips as they were.
func slotOf(t time.Time) int {
	return int(t.Sub(t.Truncate(24*time.Hour)) / slotLength)
}
