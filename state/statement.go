package state

import (
	"maps"
	"slices"
	"time"

	"borgcell/quota"
)

// Statement is a copy of the books, which can be summed up without holding up commits.
type Statement struct {
	openMs, nowMs int64
	meters        []*Meter
	periods       []*Period
}

// Statement returns the books as they stand at a time.
func (c *Cell) Statement(now time.Time) *Statement {
	at := c.clock(now.UnixMilli())
	s := &Statement{openMs: floor(at, hourMs), nowMs: at, periods: slices.Collect(maps.Values(c.periods))}
	if len(c.meters) > 0 {
		s.openMs, s.meters = c.ledger.OpenMs, slices.Collect(maps.Values(c.meters))
	}
	return s
}

// Edge takes a time back to the start of its hour, or of its day if that is all that is kept,
// or a future one to the present.
func (s *Statement) Edge(t time.Time) time.Time {
	at := max(t.UnixMilli(), 0)
	switch {
	case at >= s.nowMs:
		at = s.nowMs
	case at >= s.openMs:
		at = s.openMs
	case at >= hourlyFrom(s.nowMs):
		at = floor(at, hourMs)
	default:
		at = floor(at, dayMs)
	}
	return time.UnixMilli(at)
}

// Each passes on what was counted between two Edges. A key may come many times.
func (s *Statement) Each(since, until time.Time, add func(MeterKey, quota.Accrual)) error {
	from, to := since.UnixMilli(), until.UnixMilli()
	for _, period := range s.periods {
		if err := period.each(from, to, add); err != nil {
			return err
		}
	}
	if from <= s.openMs && from < to && to == s.nowMs {
		for _, meter := range s.meters {
			add(meter.key(), meter.reading(s.openMs, s.nowMs))
		}
	}
	return nil
}
