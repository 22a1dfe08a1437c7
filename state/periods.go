package state

import (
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

// putPeriod stores the entries, or if steady those of one millisecond as a rate for the whole period.
func (tx *Tx) putPeriod(startMs, endMs int64, entries []entry, steady bool) {
	if len(entries) == 0 {
		return
	}
	tally := fold(entries)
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

func (b *books) readings(fromMs, toMs int64) []entry {
	entries := make([]entry, 0, len(b.meters))
	for key, meter := range b.meters {
		entries = appendEntry(entries, key, meter.reading(fromMs, toMs))
	}
	return entries
}

// closePeriods reads the meters if the open hour is over at a time. It walks them all, but only once an hour.
func (tx *Tx) closePeriods(atMs int64) {
	end, next := tx.ledger.GetOpenMs()+hourMs, floor(atMs, hourMs)
	if tx.ledger != nil && atMs < end {
		return
	}
	tx.putPeriod(end-hourMs, end, tx.readings(end-hourMs, end), false)
	if end < next { // The cell had no master, so nothing changed.
		tx.putPeriod(end, next, tx.readings(end, end+1), true)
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
		var entries []entry
		for key, accrued := range tally {
			entries = appendEntry(entries, key, *accrued)
		}
		tx.putPeriod(periods[0].StartMs, periods[len(periods)-1].EndMs, entries, false)
	}
}
