package cell

import (
	"cmp"
	"slices"
)

const (
	maxSpentPeriods = 16
	maxLapses       = 10
)

// After returns the first firing later than ms that has not been dealt with, or zero.
func (s *CronState) After(schedule Schedule, ms int64) int64 {
	next := schedule.Next(ms)
	for _, period := range s.Spent {
		if period.has(next) {
			next = schedule.Next(period.LastMs)
		}
	}
	return next
}

// Aim makes the next firing the first that is later than ms.
func (s *CronState) Aim(cron *Cron, ms int64) {
	if s.SinceMs, s.NextMs = ms, 0; !cron.Paused {
		s.NextMs = s.After(cron.Schedule(), ms)
	}
}

func (p *Period) has(ms int64) bool { return p.FirstMs <= ms && ms <= p.LastMs }

// IsSpent reports whether a firing has been dealt with.
func (s *CronState) IsSpent(ms int64) bool {
	return slices.ContainsFunc(s.Spent, func(p *Period) bool { return p.has(ms) })
}

// Spend sees to it that no firing from one time through another happens again, however the clock is set.
//
// A single mark would not do. A clock that is a year ahead for a moment would move it, and nothing would fire for a year.
func (s *CronState) Spend(first, last int64) {
	periods := append(s.Spent, &Period{FirstMs: first, LastMs: last})
	slices.SortFunc(periods, func(a, b *Period) int { return cmp.Compare(a.FirstMs, b.FirstMs) })
	for len(periods) > 1 {
		gap := func(i int) int64 { return periods[i+1].FirstMs - periods[i].LastMs }
		closest := 0
		for i := range len(periods) - 1 {
			if gap(i) < gap(closest) {
				closest = i
			}
		}
		if gap(closest) > 0 && len(periods) <= maxSpentPeriods {
			break
		}
		periods[closest].LastMs = max(periods[closest].LastMs, periods[closest+1].LastMs)
		periods = slices.Delete(periods, closest+1, closest+2)
	}
	s.Spent = periods
}

// AddLapse records firings that started no run. It reports whether they are news, and not more of the same.
func (s *CronState) AddLapse(lapse *Lapse, schedule Schedule) bool {
	if count := len(s.Lapses); count > 0 {
		last := s.Lapses[count-1]
		if last.Kind == lapse.Kind && last.AfterRun == lapse.AfterRun && schedule.Next(last.Firings.LastMs) == lapse.Firings.FirstMs {
			news := last.Reason != lapse.Reason
			last.Firings.LastMs, last.Reason = lapse.Firings.LastMs, lapse.Reason
			return news
		}
	}
	s.Lapses = append(s.Lapses[max(0, len(s.Lapses)+1-maxLapses):], lapse)
	return true
}
