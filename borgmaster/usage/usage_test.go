package usage

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// disk stands in for the store's annex.
type disk struct {
	values map[string][]byte
	keys   []string
	// failAfter is how many more changes it makes, unless it is negative.
	failAfter int
}

func (d *disk) read(_ context.Context, from, to string) (iter.Seq2[string, []byte], error) {
	first, _ := slices.BinarySearch(d.keys, from)
	end, _ := slices.BinarySearch(d.keys, to)
	return func(yield func(string, []byte) bool) {
		for _, key := range d.keys[first:end] {
			if !yield(key, d.values[key]) {
				return
			}
		}
	}, nil
}

func (d *disk) write(_ context.Context, changes iter.Seq2[string, []byte]) error {
	for key, value := range changes {
		if d.failAfter--; d.failAfter == -1 {
			return context.Canceled
		}
		at, found := slices.BinarySearch(d.keys, key)
		if delete(d.values, key); found {
			d.keys = slices.Delete(d.keys, at, at+1)
		}
		if value != nil {
			d.values[key], d.keys = value, slices.Insert(d.keys, at, key)
		}
	}
	return nil
}

type bed struct {
	testing.TB
	*disk
	recorder *Recorder
	now      time.Time
}

var midnight = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newBed(t testing.TB) *bed {
	b := &bed{TB: t, disk: &disk{values: map[string][]byte{}, failAfter: -1}, now: midnight}
	b.failOver()
	return b
}

func (b *bed) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bed) failOver() {
	var err error
	b.recorder, err = Open(b.Context(), b.read, b.write)
	b.check(err)
}

// using makes a frame in which each subject has one task that uses so much CPU.
func using(cpu int64, subjects ...Subject) *Frame {
	frame := newFrame()
	for _, s := range append(subjects, Cell()) {
		r := frame.row(s)
		r[used], r[tasks], r[measured] = cpu, oneTask, oneTask
	}
	return frame
}

func (b *bed) record(length, step time.Duration, frame *Frame) {
	for until := b.now.Add(length); b.now.Before(until); {
		start, end, due := b.recorder.Due(b.now, step)
		if b.now = end; due {
			b.check(b.recorder.Append(b.Context(), frame, start, end))
		}
	}
}

// chart writes a series as its step, its start after midnight, and runs of equal CPU use.
func (b *bed) chart(s Subject, back time.Duration, points int) string {
	series, err := Series(b.Context(), b.read, s, b.now.Add(-back), b.now, points)
	if b.check(err); len(series.Points) > points {
		b.Fatalf("there are %d points", len(series.Points))
	} else if len(series.Points) == 0 {
		return "nothing"
	}
	first, step := series.Points[0].At.AsTime(), series.Step.AsDuration()
	text, run := fmt.Sprintf("%v from %v:", step, first.Sub(midnight)), 0
	word := func(p *api.Point) string {
		if p.Gap {
			return "gap"
		}
		return fmt.Sprint(p.Prod.Usage.CpuMillis)
	}
	for i, point := range series.Points {
		if !point.At.AsTime().Equal(first.Add(time.Duration(i) * step)) {
			b.Fatalf("point %d is at %v", i, point.At.AsTime())
		}
		if run++; i+1 == len(series.Points) || word(series.Points[i+1]) != word(point) {
			text, run = text+fmt.Sprintf(" %dx%s", run, word(point)), 0
		}
	}
	return text
}

func (b *bed) want(s Subject, back time.Duration, points int, want string) {
	b.Helper()
	if got := b.chart(s, back, points); got != want {
		b.Errorf("the last %v in %d points are %q, and should be %q", back, points, got, want)
	}
}

func TestAYoungCellOrJobHasAFineChartInAnyPeriod(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.want(Cell(), time.Hour, 240, "nothing")
	b.now = b.now.Add(59*time.Minute + 30*time.Second)
	b.record(time.Minute, MinStep, using(7))
	for _, back := range []time.Duration{time.Hour, 30 * cell.Day} {
		b.want(Cell(), back, 240, "5s from 59m30s: 12x7")
	}
	b.record(4*cell.Day-30*time.Second, 5*time.Minute, using(7))
	b.record(3*time.Hour, MinStep, using(7))
	b.record(time.Minute, MinStep, using(9, Job("ann/new")))
	b.record(10*time.Minute, MinStep, using(7))
	for _, back := range []time.Duration{time.Hour, cell.Day, 30 * cell.Day} {
		b.want(Job("ann/new"), back, 240, "5s from 100h0m0s: 12x9")
	}
	b.want(Job("ann/other"), time.Hour, 240, "nothing")
}

func TestAnOutageIsAGapAndAnIdleJobIsNot(t *testing.T) {
	t.Parallel()
	b, job := newBed(t), Job("ann/web")
	b.record(time.Minute, MinStep, using(5, job))
	b.record(time.Minute, MinStep, using(5))
	b.now = b.now.Add(2 * time.Minute)
	b.failOver()
	b.record(time.Minute, MinStep, using(8, job))
	b.want(job, time.Hour, 240, "5s from 0s: 12x5 12x0 24xgap 12x8")
	b.want(job, time.Hour, 5, "1m0s from 0s: 1x5 1x0 2xgap 1x8")
}

func TestMeansGoByTimeAcrossStepsTiersAndFailovers(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	for range 3 {
		b.record(15*time.Minute, MinStep, using(100))
		b.failOver()
		b.record(45*time.Minute, time.Minute, using(500))
	}
	b.record(2*time.Minute, MinStep, using(30))
	b.want(Cell(), cell.Day, 4, "1h0m0s from 0s: 3x400 1x30")
	b.want(Cell(), 62*time.Minute, 20, "5m0s from 2h0m0s: 3x100 9x500 1x30")
	b.want(Cell(), 2*time.Minute, 240, "5s from 3h0m0s: 24x30")
}

func TestWeeksAreKeptAndThenTheStoreStopsGrowing(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.record(36*cell.Day, 5*time.Minute, using(1))
	keys := len(b.keys)
	if b.record(cell.Day, 5*time.Minute, using(2)); len(b.keys) != keys {
		t.Errorf("%d keys have become %d", keys, len(b.keys))
	}
	b.want(Cell(), 30*cell.Day, 240, "3h0m0s from 168h0m0s: 232x1 8x2")
}

func TestManyJobsAreKeptForLessLongAndCrowdOutNoOwner(t *testing.T) {
	t.Parallel()
	b, subjects := newBed(t), []Subject{Owner("ann")}
	b.recorder.shelfBytes = 100_000
	for i := range 1000 {
		subjects = append(subjects, Job(fmt.Sprint("ann/j", i)))
	}
	b.record(12*time.Hour, 5*time.Minute, using(3, subjects...))
	b.want(Owner("ann"), cell.Day, 240, "5m0s from 0s: 144x3")
	b.want(Job("ann/j7"), cell.Day, 240, "1h0m0s from 5h0m0s: 7x3") // Six fit, and the last is not over.
	frame, err := new(Latest).Frame(t.Context(), b.read, b.now.Add(-10*time.Minute))
	b.check(err)
	for _, s := range subjects[1:] {
		if got := frame.Of(s); got.Used[cell.CPU] != 3 || got.Measured != 1 {
			t.Fatalf("a job's latest reading is %v", got)
		}
	}
}

func TestAWriteThatIsCutShortIsAGapAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.record(time.Minute, time.Minute, using(4))
	b.failAfter = 1
	if b.recorder.Append(t.Context(), using(1000), b.now, b.now.Add(time.Minute)) == nil {
		t.Fatal("the write did not fail")
	}
	b.failOver()
	b.record(5*time.Minute, time.Minute, using(4))
	b.want(Cell(), time.Hour, 240, "1m0s from 0s: 1x4 1xgap 4x4")
	b.want(Cell(), time.Hour, 2, "5m0s from 0s: 2x4")
}

func TestAWrongClockErasesNothingAndStopsNothing(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.record(time.Minute, MinStep, using(1))
	right := b.now
	b.now = b.now.Add(400 * cell.Day)
	b.record(time.Minute, MinStep, using(2))
	b.now = right
	b.record(time.Minute, MinStep, using(3))
	b.now = b.now.Add(-30 * time.Second)
	b.record(time.Minute, MinStep, using(4))
	b.want(Cell(), time.Hour, 240, "5s from 0s: 12x1 12x3 6x4")
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.record(time.Minute, MinStep, using(1))
	b.values[formatKey] = []byte("2")
	before := maps.Clone(b.values)
	_, opening := Open(t.Context(), b.read, b.write)
	_, reading := Series(t.Context(), b.read, Cell(), midnight, b.now, 240)
	for _, err := range []error{opening, reading} {
		if err == nil || !strings.Contains(err.Error(), "format 2") {
			t.Errorf("it gave %v", err)
		}
	}
	if !maps.EqualFunc(before, b.values, slices.Equal) {
		t.Error("the store has changed")
	}
}

func TestADamagedPartIsAnErrorAtAnyLength(t *testing.T) {
	t.Parallel()
	part := using(1 << 40).pack(totals)[0]
	for size := 1; size < len(part); size++ {
		short := slices.Clone(part[:size])
		if size > 8 {
			short[8] = byte(size - 9)
		}
		if unpack(short, func(Subject) bool { return true }, func(Subject, *row) {}) == nil {
			t.Errorf("%d of %d bytes were taken for a row", size, len(part))
		}
	}
}

func wantPoint(t *testing.T, frame *Frame, s Subject, want *api.Point) {
	t.Helper()
	if got := frame.rows[s].point(); !proto.Equal(got, want) {
		t.Errorf("the point is %v, and should be %v", got, want)
	}
}
