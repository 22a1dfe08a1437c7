package scenarios

import (
	"fmt"
	"maps"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"borgcell/borgmaster/usage"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/quota"
	"borgcell/schedulers"
	"borgcell/state"
)

// tenure is one placement at one size, from one commit to the next.
type tenure struct {
	key      state.MeterKey
	amount   cell.Amount
	from, to time.Time
	// unseenMs is a run that the cell heard of only at its end. It counts at from.
	unseenMs int64
}

func keyOf(spec *cell.JobSpec) state.MeterKey {
	return state.MeterKey{AccountKey: state.AccountKey{Owner: spec.Owner, Band: cell.BandOf(spec.GetPriority())}, Job: spec.Name}
}

func unseenRuns(before *state.Cell, changes *state.Changes, at time.Time) (runs []tenure) {
	for _, event := range changes.Events {
		if p := event.Ended; p.Opportunistic() && p.Progress.StartedMs > 0 {
			if old := before.Machine(p.Machine).Placements[p.Id]; old != nil && !old.Lost && old.Progress.GetPhase() == cell.Progress_STARTING {
				spec := before.VersionOf(old).Spec
				runs = append(runs, tenure{keyOf(spec), spec.Resources.Amount(), at, at, p.Progress.Exit.AtMs - p.Progress.StartedMs})
			}
		}
	}
	return runs
}

// tenuresOf replays a world's commits on a cell, and writes down what each placement held between them. A restored cell is charged
// nothing until its machines have reported, and then for what those still run, back to the backup.
func tenuresOf(w *world, replay *state.Cell, until time.Time) (tenures []tenure) {
	note := func(from func(*state.Machine, *cell.Placement) time.Time, to time.Time) {
		for m := range replay.Machines() {
			for _, p := range m.Placements {
				if spec := replay.VersionOf(p).Spec; spec.Alloc == "" && !p.Lost && (!spec.Opportunistic || p.Progress.GetPhase() == cell.Progress_RUNNING) {
					tenures = append(tenures, tenure{keyOf(spec), spec.Resources.Amount().Max(p.ResizedFrom.Amount()), from(m, p), to, 0})
				}
			}
		}
	}
	unsettled := w.lost != nil
	for i, changes := range w.feed {
		heard := w.times[i]
		if unsettled {
			heard = w.backedUp
		}
		tenures = append(tenures, unseenRuns(replay, changes, heard)...)
		for _, record := range changes.Records {
			replay.Apply(record)
		}
		if replay.Paused() {
			continue
		}
		if unsettled {
			note(func(m *state.Machine, p *cell.Placement) time.Time {
				if m.Survey != cell.Machine_SURVEYED {
					return w.times[i]
				} else if p.Opportunistic() {
					return later(w.backedUp, time.UnixMilli(p.Progress.StartedMs))
				}
				return later(w.backedUp, time.UnixMilli(p.PlacedMs))
			}, w.times[i])
		}
		next := until
		if unsettled = false; i+1 < len(w.feed) && w.times[i+1].Before(until) {
			next = w.times[i+1]
		}
		if next.After(w.times[i]) {
			note(func(*state.Machine, *cell.Placement) time.Time { return w.times[i] }, next)
		}
	}
	return tenures
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func checkCharges(t *rapid.T, w *world, began time.Time, tenures []tenure) {
	statement := w.reload().Statement(w.now)
	anyTime := rapid.Map(rapid.Int64Range(0, w.now.Sub(began).Milliseconds()), func(ms int64) time.Time { return began.Add(time.Duration(ms) * time.Millisecond) })
	first, second := anyTime.Draw(t, "first"), anyTime.Draw(t, "second")
	if first.After(second) {
		first, second = second, first
	}
	for _, period := range [][2]time.Time{{began, w.now}, {began, first}, {first, second}, {second, w.now}, {w.now.Add(-3 * time.Hour), w.now}} {
		since, until := statement.Edge(period[0]), statement.Edge(period[1])
		if early := period[0].Sub(since); early < 0 || early >= cell.Day || early >= time.Hour && w.now.Sub(period[0]) < 40*cell.Day {
			t.Fatalf("at %v, a period from %v begins at %v", w.now, period[0], since)
		}
		got, want := state.Tally{}, state.Tally{}
		if err := statement.Each(since, until, got.Add); err != nil {
			t.Fatal(err)
		}
		for _, held := range tenures {
			var accrued quota.Accrual
			accrued.Requested.Add(held.amount, min(held.to.UnixMilli(), until.UnixMilli())-max(held.from.UnixMilli(), since.UnixMilli()))
			if since.Before(until) && !held.from.Before(since) && (held.from.Before(until) || until.Equal(w.now)) {
				accrued.Requested.Add(held.amount, held.unseenMs)
			}
			want.Add(held.key, accrued)
		}
		for _, keys := range []state.Tally{got, want} {
			for key := range keys {
				if got[key] == nil || want[key] == nil || *got[key] != *want[key] {
					t.Fatalf("from %v to %v, %v is charged %v and owes %v", since, until, key, got[key], want[key])
				}
			}
		}
	}
}

func TestChargesAreWhatPlacementsHeldToTheMillisecond(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Batch)
		w.unverified = true
		began, actions := w.now, racingActions(w)
		maps.Copy(actions, rolloutActions(w))
		maps.Copy(actions, opportunisticActions(w))
		actions["settle"] = func(*rapid.T) { w.settle() }
		actions["time"] = func(t *rapid.T) {
			w.advance(rapid.SampledFrom([]time.Duration{25 * time.Minute, time.Hour, 7 * time.Hour, cell.Day + time.Second, 21 * cell.Day}).Draw(t, "by"))
		}
		actions["moment"] = func(t *rapid.T) { w.advance(time.Duration(rapid.IntRange(1, 1500).Draw(t, "ms")) * time.Millisecond) }
		actions["restart"] = func(*rapid.T) {
			w.cell = w.reload()
			w.restartSchedulers()
		}
		for _, name := range []string{"machine", "machine", "machine", "up", "up", "settle"} {
			actions[name](t)
		}
		t.Repeat(actions)
		t.Repeat(actions)
		w.backup, w.backedUp = maps.Clone(w.disk), w.now
		before := tenuresOf(w, state.New(), w.now)
		checkCharges(t, w, began, before)

		t.Repeat(actions)
		checkCharges(t, w, began, tenuresOf(w, state.New(), w.now))

		w.restore()
		for m := range w.cell.Machines() {
			if actions["time"](t); rapid.IntRange(0, 4).Draw(t, "silent") == 4 {
				w.must(func(tx *state.Tx) { tx.Missed(m, "silence") })
			} else {
				w.survey(m.Name, true)
			}
		}
		t.Repeat(actions)
		if !w.cell.Paused() {
			checkCharges(t, w, began, append(before, tenuresOf(w, (&world{t: t, disk: w.backup}).reload(), w.now)...))
		}
	})
}

// billing is a world of one large machine.
type billing struct {
	*world
	began time.Time
}

func newBilling(t *testing.T) billing {
	t.Parallel()
	w := newWorld(t, schedulers.Service, schedulers.Batch)
	w.must(func(tx *state.Tx) {
		_ = tx.Register("m", "key", "host:1", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 10_000_000, RamBytes: 40_000 * cell.GiB}})
	})
	return billing{w, w.now}
}

func (b billing) up(specs ...*cell.JobSpec) {
	if _, err := b.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: specs}, AllowDisruption: true}); err != nil {
		b.t.Fatalf("%v", err)
	}
}

func cores(owner, name string, count int64) *cell.JobSpec {
	return &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Owner: owner, Name: name, Shell: "true", Resources: &cell.Resources{CpuMillis: 1000 * count, RamBytes: cell.GiB}}
}

// coreHours is by job.
func (b billing) coreHours(owner string, since, until time.Time) map[string]float64 {
	charges, err := usage.Charges(b.cell.Statement(b.now), &api.ChargesRequest{Owner: owner, ByJob: true}, since, until)
	if err != nil {
		b.t.Fatalf("%v", err)
	}
	hours := map[string]float64{}
	for _, charge := range charges.Charges {
		hours[charge.Job] += charge.RequestedCoreHours
	}
	return hours
}

func (b billing) want(owner string, want map[string]float64) {
	b.t.Helper()
	if got := b.coreHours(owner, b.began, b.now); !maps.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }) {
		b.t.Fatalf("%s is charged %v core-hours, and owes %v", owner, got, want)
	}
}

func TestARestoreChargesWhatRanOnAndNothingElseForTheTimeSinceItsBackup(t *testing.T) {
	b := newBilling(t)
	b.up(cores("ann", "stays", 1), cores("ann", "goes", 10))
	b.settle()
	b.advance(90 * time.Minute)
	b.backup, b.backedUp = maps.Clone(b.disk), b.now
	b.end(b.cell.JobNamed("ann/goes").Placement(0), &cell.Exit{Cause: cell.Exit_LOST})
	b.now = b.now.Add(3*cell.Day - time.Second)
	b.restore()
	b.want("ann", map[string]float64{"ann/stays": 1.5, "ann/goes": 15})
	b.survey("m", true)
	b.want("ann", map[string]float64{"ann/stays": 73.5, "ann/goes": 15})
	if got := b.coreHours("ann", b.began.Add(cell.Day), b.began.Add(2*cell.Day)); got["ann/stays"] != 24 {
		t.Errorf("a day with no master is charged %v", got)
	}
}

func TestAClockThatGoesBackChargesNothingTwice(t *testing.T) {
	b := newBilling(t)
	b.up(cores("ann", "web", 1))
	b.settle()
	b.advance(61 * time.Minute)
	b.advance(-10 * time.Minute)
	b.end(b.placements()[0], &cell.Exit{Cause: cell.Exit_LOST})
	b.settle()
	b.advance(69 * time.Minute)
	b.want("ann", map[string]float64{"ann/web": 2})
}

func TestAnOpportunisticTaskIsChargedForItsRunHoweverShortAndNotForItsWait(t *testing.T) {
	b := newBilling(t)
	spec := cores("ann", "quick", 3600)
	spec.Kind, spec.Opportunistic = cell.JobSpec_BATCH, true
	b.up(spec)
	b.schedule()
	b.advance(time.Minute)
	b.report(b.placements()[0], &cell.Progress{Phase: cell.Progress_ENDED, StartedMs: 5000, Exit: &cell.Exit{Code: new(int32(0)), AtMs: 5020}})
	b.advance(time.Minute)
	b.want("ann", map[string]float64{"ann/quick": 0.02})
}

func TestTheRunsOfACronJobAreChargedToIt(t *testing.T) {
	t.Parallel()
	if key := state.MeterKeyOf(cores("ann", cell.RunName("nightly", 1e12, false), 1)); key.Job != "nightly" {
		t.Errorf("a run is charged to %v", key)
	}
}

func TestOnlyTheSmallestJobsOfTheOwnerWithTheMostAreLumpedTogether(t *testing.T) {
	b := newBilling(t)
	b.unverified = true
	want := map[string]float64{"": 11}
	for i := range state.JobsPerPeriod + 10 {
		size := int64(1)
		if i > 10 {
			size, want[fmt.Sprint("ann/j", i)] = 2, 2
		}
		b.up(cores("ann", fmt.Sprint("j", i), size))
	}
	small := cores("bob", "small", 0)
	small.Resources.CpuMillis = 100
	b.up(small)
	b.settle()
	b.advance(time.Hour)
	b.want("ann", want)
	b.want("bob", map[string]float64{"bob/small": 0.1})
}

func TestChargesAreKeptForThirteenMonthsAndNotForEver(t *testing.T) {
	b := newBilling(t)
	b.unverified = true
	b.up(cores("ann", "web", 1))
	b.settle()
	for day := range 500 {
		steps := 2
		if day >= 455 {
			steps = 24
		}
		for range steps {
			b.advance(cell.Day / time.Duration(steps))
		}
	}
	if got := b.coreHours("ann", b.now.Add(-397*cell.Day), b.now)["ann/web"]; got != 397*24 {
		t.Errorf("the last 397 days come to %v core-hours", got)
	}
	if got := b.coreHours("ann", b.began, b.began.Add(30*cell.Day)); len(got) > 0 {
		t.Errorf("the first month is still kept: %v", got)
	}
}
