package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/quota"
)

// What a job costs is the integral of what its placements ask for. That changes only in commits, so each commit
// brings up to date the meters whose rate it has changed: one record for a job, however many tasks came or went. Being
// records, meters are stored or lost together with the placements that they count. Each hour they are read into a Period.

// maxIdleMeters bounds those of jobs that have come and gone within the hour. Further ones are counted with their owner's other jobs.
const maxIdleMeters = 20_000

// MeterKey names what one Meter counts.
type MeterKey struct {
	AccountKey
	// Job is without the owner. Empty stands for those that are not kept apart.
	Job string
}

// MeterKeyOf counts the runs of a cron job as that job.
func MeterKeyOf(spec *cell.JobSpec) MeterKey {
	return MeterKey{accountKeyOf(spec), cmp.Or(cell.CronJobOf(spec.Name), spec.Name)}
}

// Compare orders by owner, job and band.
func (k MeterKey) Compare(other MeterKey) int {
	return cmp.Or(cmp.Compare(k.Owner, other.Owner), cmp.Compare(k.Job, other.Job), cmp.Compare(k.Band, other.Band))
}

func (m *Meter) key() MeterKey { return MeterKey{AccountKey{m.Owner, cell.Band(m.Band)}, m.Job} }

func (k MeterKey) meter(accrued *quota.Accrual) *Meter {
	return &Meter{Owner: k.Owner, Band: uint32(k.Band), Job: k.Job, Accrued: accrued.Words()}
}

// reading returns what a meter, which may be nil, has counted from the ledger's opening until a time.
func (m *Meter) reading(openMs, atMs int64) (accrued quota.Accrual) {
	if m.GetSinceMs() >= openMs {
		accrued = quota.AccrualOf(m.GetAccrued())
	}
	accrued.Requested.Add(m.GetRate().Amount(), atMs-max(m.GetSinceMs(), openMs))
	return accrued
}

func (l *Ledger) record() *Record { return &Record{Kind: &Record_Ledger{l}} }
func (m *Meter) record() *Record  { return &Record{Kind: &Record_Meter{m}} }
func (p *Period) record() *Record { return &Record{Kind: &Record_Period{p}} }

// books is the part of a Cell that is for charge-back.
type books struct {
	ledger *Ledger
	meters map[MeterKey]*Meter
	// periods is by start.
	periods map[int64]*Period

	// idleMeters counts those that have no rate.
	idleMeters int
	// rates holds what each meter's rate should be, for as long as there is a version that it counts.
	rates map[MeterKey]*rate
	// occupying counts the placements that Occupies holds for.
	occupying int
}

type rate struct {
	key      MeterKey
	amount   cell.Amount
	versions int
}

// Occupies is false for a placement that was given up, and for an opportunistic one while it does not run. Those cost nothing.
func Occupies(p *cell.Placement) bool {
	return !p.Lost && (!p.Opportunistic() || p.Progress.GetPhase() == cell.Progress_RUNNING)
}

// PlacementCount returns the number of placements that occupy a machine.
func (b *books) PlacementCount() int { return b.occupying }

// MeterCount returns the number of meters that are running, which is about that of the jobs with placements.
func (b *books) MeterCount() int { return len(b.meters) - b.idleMeters }

func (b *books) acquireRate(spec *cell.JobSpec) *rate {
	key := MeterKeyOf(spec)
	if b.rates[key] == nil {
		swap(&b.rates, key, &rate{key: key}, true)
	}
	b.rates[key].versions++
	return b.rates[key]
}

func (b *books) releaseRate(r *rate) {
	if r.versions--; r.versions == 0 {
		delete(b.rates, r.key)
	}
}

func (b *books) rateOf(key MeterKey) cell.Amount {
	if r := b.rates[key]; r != nil {
		return r.amount
	}
	return cell.Amount{}
}

// countRate adds (1) or takes away (-1) a placement. A task in an alloc costs nothing, since its alloc does.
func (b *books) countRate(p *cell.Placement, v *version, sign int) {
	if !Occupies(p) {
		return
	}
	if b.occupying += sign; p.AllocId == 0 {
		v.rate.amount = v.rate.amount.Plus(v.demand.Times(int64(sign)))
	}
}

func (b *books) setLedger(record *Ledger, keep bool) *Ledger {
	old := b.ledger
	if b.ledger = nil; keep {
		b.ledger = record
	}
	return old
}

func (b *books) setMeter(record *Meter, keep bool) *Meter {
	old := swap(&b.meters, record.key(), record, keep)
	b.idleMeters += count(keep && record.Rate == nil) - count(old != nil && old.Rate == nil)
	return old
}

func (b *books) appendBooks(records []*Record) []*Record {
	if b.ledger != nil {
		records = append(records, b.ledger.record())
	}
	return appendRecords(appendRecords(records, b.meters, (*Meter).record), b.periods, (*Period).record)
}

// clock returns the time that meters go by. It stands still while the ledger is frozen, and never goes back into a period.
func (b *books) clock(nowMs int64) int64 {
	return max(cmp.Or(b.ledger.GetFrozenMs(), nowMs), b.ledger.GetOpenMs())
}

// meter reads a meter at a time, adds to that, and gives it a rate from then on. Before it comes closePeriods for that time.
func (tx *Tx) meter(key MeterKey, atMs int64, rate cell.Amount, extra *quota.Accrual) {
	old := tx.meters[key]
	atMs = max(atMs, old.GetSinceMs()) // Another master's clock may have been ahead.
	accrued := old.reading(tx.ledger.OpenMs, atMs)
	accrued.Add(extra)
	if rate == (cell.Amount{}) && key.Job != "" && tx.idleMeters >= maxIdleMeters && (old == nil || old.Rate != nil) {
		if old != nil {
			tx.remove(old.record())
		}
		tx.meter(MeterKey{AccountKey: key.AccountKey}, atMs, rate, &accrued)
		return
	}
	record := key.meter(&accrued)
	if record.SinceMs = atMs; rate != (cell.Amount{}) {
		record.Rate = rate.Resources()
	}
	tx.put(record.record())
}

func (tx *Tx) setRate(key MeterKey, atMs int64, rate cell.Amount) {
	if tx.meters[key].GetRate().Amount() != rate {
		tx.closePeriods(atMs)
		tx.meter(key, atMs, rate, &quota.Accrual{})
	}
}

// Accrue adds to the open period what no rate accounts for, such as what tasks were measured to use.
func (tx *Tx) Accrue(key MeterKey, extra *quota.Accrual) {
	at := tx.clock(tx.now)
	tx.closePeriods(at)
	tx.meter(key, at, tx.meters[key].GetRate().Amount(), extra)
}

// chargeUnseenRun goes by the borglet's times for an opportunistic task that ended before the cell heard that it ran.
func (tx *Tx) chargeUnseenRun(old, ended *cell.Placement) {
	launchSeen := old.Progress.GetPhase() != cell.Progress_STARTING && old.Progress.Restarts == ended.Progress.Restarts
	if !old.Opportunistic() || old.Lost || Occupies(old) || launchSeen || ended.Progress.StartedMs == 0 {
		return
	}
	var run quota.Accrual
	o := tx.Occupant(old)
	if run.Requested.Add(o.Demand, min(ended.Progress.Exit.GetAtMs()-ended.Progress.StartedMs, tx.now-old.PlacedMs)); run != (quota.Accrual{}) {
		tx.Accrue(MeterKeyOf(o.Spec), &run)
	}
}

// readMeters ends every commit.
func (tx *Tx) readMeters() {
	if tx.ledger.GetFrozenMs() != 0 {
		if !tx.Paused() {
			tx.thaw()
		}
		return
	}
	at := tx.clock(tx.now)
	var last versionKey
	for _, record := range tx.changes.Records {
		switch kind := record.Kind.(type) {
		case *Record_Placement:
			if key := (versionKey{kind.Placement.JobId, kind.Placement.Version}); key != last {
				if last = key; tx.versions[key] != nil {
					r := tx.versions[key].rate
					tx.setRate(r.key, at, r.amount)
				}
			}
		case *Record_Version:
			if record.Deleted { // Perhaps with its last placement.
				key := MeterKeyOf(kind.Version.Spec)
				tx.setRate(key, at, tx.rateOf(key))
			}
		}
	}
	if len(tx.meters) > 0 {
		tx.closePeriods(at)
	}
}

// freeze stops the meters at the time of a backup, since nobody knows yet which of its placements have run on.
func (tx *Tx) freeze(backedUp time.Time) {
	at := tx.now
	if !backedUp.IsZero() {
		at = min(at, backedUp.UnixMilli())
	}
	at = tx.clock(at)
	tx.closePeriods(at)
	tx.put((&Ledger{OpenMs: tx.ledger.OpenMs, FrozenMs: at}).record())
}

// thaw charges the time since the backup to the placements that machines have been found to run still.
func (tx *Tx) thaw() {
	frozen := tx.ledger.FrozenMs
	tx.put((&Ledger{OpenMs: tx.ledger.OpenMs}).record())
	growth := map[int64]map[MeterKey]cell.Amount{frozen: {}}
	for key := range tx.meters {
		growth[frozen][key] = cell.Amount{}
	}
	for m := range tx.Machines() {
		for _, p := range m.Placements {
			if m.Survey != cell.Machine_SURVEYED || !Occupies(p) || p.AllocId != 0 {
				continue
			}
			began := p.PlacedMs
			if p.Opportunistic() {
				began = p.Progress.StartedMs
			}
			began = max(min(began, tx.now), frozen)
			v, then := tx.versions[versionKey{p.JobId, p.Version}].sizedFor(p), growth[began]
			swap(&then, v.rate.key, then[v.rate.key].Plus(v.demand), true)
			growth[began] = then
		}
	}
	rates := map[MeterKey]cell.Amount{}
	for _, at := range slices.Sorted(maps.Keys(growth)) {
		for _, key := range slices.SortedFunc(maps.Keys(growth[at]), MeterKey.Compare) {
			rates[key] = rates[key].Plus(growth[at][key])
			tx.setRate(key, at, rates[key])
		}
	}
	now := max(tx.now, frozen)
	for _, key := range slices.SortedFunc(maps.Keys(tx.rates), MeterKey.Compare) {
		tx.setRate(key, now, tx.rateOf(key))
	}
	tx.closePeriods(now)
}

func (c *Cell) verifyBooks(rebuilt *Cell) error {
	if c.occupying != rebuilt.occupying || c.idleMeters != rebuilt.idleMeters || !maps.EqualFunc(c.rates, rebuilt.rates, func(a, b *rate) bool { return *a == *b }) {
		return fmt.Errorf("the rates of the %d meters have drifted", len(c.meters))
	}
	end := c.ledger.GetOpenMs()
	for _, period := range slices.Backward(sortedValues(c.periods)) {
		if period.EndMs > end {
			return fmt.Errorf("the period from %d overlaps the next", period.StartMs)
		}
		end = period.StartMs
	}
	return nil
}
