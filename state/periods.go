package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/quota"
)

const (
	hourMs, dayMs = int64(time.Hour / time.Millisecond), 24 * hourMs

	// Hours are merged into days once the bill for their month, in any time zone, has had over a week to be drawn up.
	hourlyDays = 40
	// keptPeriods is some 430 days. It goes by count so that a wrong clock erases nothing.
	keptPeriods = (hourlyDays+1)*24 + 430 - hourlyDays
	// JobsPerPeriod bounds the jobs that a period keeps apart.
	JobsPerPeriod = 500
)

func floor(ms, step int64) int64 { return ms - ms%step }

// hourlyFrom returns when the days end and the hours begin.
func hourlyFrom(nowMs int64) int64 { return floor(nowMs, dayMs) - hourlyDays*dayMs }

// Tally is what meters have come to.
type Tally map[MeterKey]*quota.Accrual

// Add leaves out what is nothing.
func (t Tally) Add(key MeterKey, accrued quota.Accrual) {
	if sum := t[key]; sum != nil {
		sum.Add(&accrued)
	} else if accrued != (quota.Accrual{}) {
		t[key] = new(accrued)
	}
}

// each passes on what the period holds of the time between two whole hours. What has accrued in it counts at its start.
func (p *Period) each(fromMs, toMs int64, add func(MeterKey, quota.Accrual)) error {
	if p.EndMs <= fromMs || p.StartMs >= toMs {
		return nil
	}
	var packed Meters
	if err := proto.Unmarshal(p.Meters, &packed); err != nil {
		return fmt.Errorf("the charges from %s are damaged: %w", time.UnixMilli(p.StartMs).UTC().Format(time.RFC3339), err)
	}
	for _, meter := range packed.Meters {
		meter.SinceMs = p.StartMs
		add(meter.key(), meter.reading(max(fromMs, p.StartMs), min(toMs, p.EndMs)))
	}
	return nil
}

// fold adds the smallest jobs to their owners' others. Owners take turns, so one that has few jobs keeps them all.
func (t Tally) fold() {
	if len(t) <= JobsPerPeriod {
		return
	}
	type ranked struct {
		MeterKey
		size float64
		turn int
	}
	jobs, turns := make([]ranked, 0, len(t)), map[string]int{}
	for key, accrued := range t {
		if key.Job != "" {
			jobs = append(jobs, ranked{MeterKey: key, size: accrued.Size()})
		}
	}
	slices.SortFunc(jobs, func(a, b ranked) int {
		if a.size != b.size {
			return cmp.Compare(b.size, a.size)
		}
		return a.Compare(b.MeterKey)
	})
	// reached[n] counts the owners that have more than n jobs.
	var reached []int
	for i := range jobs {
		turn := turns[jobs[i].Owner]
		if jobs[i].turn, turns[jobs[i].Owner] = turn, turn+1; turn == len(reached) {
			reached = append(reached, 0)
		}
		reached[turn]++
	}
	// From here on it counts the places that each turn has.
	left := JobsPerPeriod
	for turn := range reached {
		reached[turn] = min(reached[turn], left)
		left -= reached[turn]
	}
	for _, job := range jobs {
		if reached[job.turn]--; reached[job.turn] < 0 {
			t.Add(MeterKey{AccountKey: job.AccountKey}, *t[job.MeterKey])
			delete(t, job.MeterKey)
		}
	}
}

// putPeriod stores a tally, or if steady the tally of one millisecond as a rate for the whole period.
func (tx *Tx) putPeriod(startMs, endMs int64, tally Tally, steady bool) {
	if len(tally) == 0 {
		return
	}
	tally.fold()
	var packed Meters
	for _, key := range slices.SortedFunc(maps.Keys(tally), MeterKey.Compare) {
		meter := key.meter(tally[key])
		if steady {
			meter.Accrued, meter.Rate = nil, tally[key].Requested.Amount().Resources()
		}
		packed.Meters = append(packed.Meters, meter)
	}
	meters, _ := proto.Marshal(&packed) // Its names have been in records already.
	tx.put((&Period{StartMs: startMs, EndMs: endMs, Meters: meters}).record())
}

func (b *books) tally(fromMs, toMs int64) Tally {
	tally := make(Tally, len(b.meters))
	for key, meter := range b.meters {
		tally.Add(key, meter.reading(fromMs, toMs))
	}
	return tally
}

// closePeriods reads the meters if the open hour is over at a time. It walks them all, but only once an hour.
func (tx *Tx) closePeriods(atMs int64) {
	end, next := tx.ledger.GetOpenMs()+hourMs, floor(atMs, hourMs)
	if tx.ledger != nil && atMs < end {
		return
	}
	tx.putPeriod(end-hourMs, end, tx.tally(end-hourMs, end), false)
	if end < next { // The cell had no master, so nothing changed.
		tx.putPeriod(end, next, tx.tally(end, end+1), true)
	}
	var idle []MeterKey
	for key, meter := range tx.meters {
		if meter.Rate == nil {
			idle = append(idle, key)
		}
	}
	slices.SortFunc(idle, MeterKey.Compare)
	for _, key := range idle {
		tx.remove(key.meter(&quota.Accrual{}).record())
	}
	tx.put((&Ledger{OpenMs: next, FrozenMs: tx.ledger.GetFrozenMs()}).record())
	tx.mergeHours(hourlyFrom(atMs))
	periods := sortedValues(tx.periods)
	for _, period := range periods[:max(len(periods)-keptPeriods, 0)] {
		tx.removePeriod(period)
	}
}

func (tx *Tx) removePeriod(period *Period) { tx.remove((&Period{StartMs: period.StartMs}).record()) }

// mergeHours makes one period of those within each day before a time.
func (tx *Tx) mergeHours(beforeMs int64) {
	days := map[int64][]*Period{}
	for _, period := range sortedValues(tx.periods) {
		if day := floor(period.StartMs, dayMs); day < beforeMs && period.EndMs <= day+dayMs {
			days[day] = append(days[day], period)
		}
	}
	for _, periods := range sortedValues(days) {
		if len(periods) == 1 {
			continue
		}
		tally := Tally{}
		for _, period := range periods {
			_ = period.each(period.StartMs, period.EndMs, tally.Add) // The store and backups have checksums, and nothing could be done here.
			tx.removePeriod(period)
		}
		tx.putPeriod(periods[0].StartMs, periods[len(periods)-1].EndMs, tally, false)
	}
}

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
