package history

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"borgcell/cell"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a store with small segments.
func open(t *testing.T, dir string) *Store {
	store, err := Open(dir)
	check(t, err)
	store.segmentBlocks = 16
	return store
}

func messages(t testing.TB, store *Store, filter Filter, floors Floors) (found []string) {
	check(t, store.Scan(t.Context(), filter, floors, func(_ Place, event *cell.Event) bool {
		found = append(found, event.Message)
		return true
	}))
	return found
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// One master is restarted and pruned, and another filled from it. Both must answer as a plain list of the events does.
func TestScansAgreeWithAList(t *testing.T) {
	t.Parallel()
	random, dir := rand.New(rand.NewPCG(1, 2)), t.TempDir()
	store := open(t, dir)
	defer func() { check(t, store.Close()) }()
	type logged struct {
		*cell.Event
		sequence uint64
	}
	var all []logged
	floors := Floors{0, 0, 0}
	const commits = 300
	for sequence := uint64(1); sequence <= commits; sequence++ {
		var events []*cell.Event
		at := int64(sequence)*10 - pick[int64](random, 0, 0, 0, 500) // The clock is set back now and then.
		for range pick(random, 0, 1, 1, 3, 3, 3, 8, 8, 8, 8, 8, 8, 8, 8, 8, 700) {
			event := &cell.Event{
				AtMs: at, Message: strconv.Itoa(len(all)), Kind: pick(random, "placed", "placed", "exited", "submitted"), Cause: pick(random, "", "", "failed"),
				Job: pick(random, "", "o/a", "o/a-b", "op/a"), Machine: pick(random, "", "m1", "m10", "m2"), Actor: pick(random, "", "", "o"),
			}
			if event.Job != "" {
				event.Index = pick(random, nil, new(uint32(0)), new(uint32(1)), new(uint32(64)))
			}
			events, all = append(events, event), append(all, logged{event, sequence})
		}
		check(t, store.Append(sequence, events))
		if sequence%40 == 0 {
			floors = Floors{sequence / 8, sequence / 2, sequence - 30}
			check(t, store.Prune(t.Context(), floors))
		}
		if sequence%110 == 0 {
			check(t, store.Close())
			store = open(t, dir)
		}
	}
	filled := open(t, t.TempDir())
	defer filled.Close()
	check(t, store.Export(0, 100, filled.Append))
	check(t, store.Export(100, commits, filled.Append))

	answered := 0
	for range 150 {
		filter := Filter{
			Job: pick(random, "", "", "o/a", "op/a"), Machine: pick(random, "", "m1"), Owner: pick(random, "", "", "o"), Actor: pick(random, "", "", "o"),
			Kinds: pick(random, nil, []string{"exited"}, []string{"placed", "submitted"}), Causes: pick(random, nil, nil, []string{"failed"}),
			Since: pick(random, time.Time{}, time.UnixMilli(random.Int64N(2000))), Until: pick(random, time.Time{}, time.UnixMilli(1000+random.Int64N(2000))),
		}
		if filter.Job != "" {
			filter.Index = pick(random, nil, new(uint32(0)), new(uint32(64)))
		}
		var want []string
		for _, event := range slices.Backward(all) {
			if event.sequence > floors.Of(TierOf(event.Event)) && filter.matches(event.Event) {
				want = append(want, event.Message)
			}
		}
		answered += min(len(want), 1)
		// With no floors, the answer shows that what was pruned is gone.
		for i, got := range [][]string{messages(t, store, filter, floors), messages(t, store, filter, nil), messages(t, filled, filter, floors)} {
			if !slices.Equal(got, want) {
				t.Fatalf("way %d found %d events for %+v, and the list has %d", i, len(got), filter, len(want))
			}
		}
	}
	if answered < 100 {
		t.Errorf("only %d filters matched anything", answered)
	}

	var paged []string
	for filter, more := (Filter{Machine: "m2"}), true; more; {
		more = false
		check(t, store.Scan(t.Context(), filter, floors, func(at Place, event *cell.Event) bool {
			paged, filter.Before, more = append(paged, event.Message), at, true
			return len(paged)%50 != 0
		}))
	}
	if !slices.Equal(paged, messages(t, store, Filter{Machine: "m2"}, floors)) {
		t.Error("pages do not add up to the whole")
	}
}

func TestAFloodPushesOutOnlyItsOwnKind(t *testing.T) {
	t.Parallel()
	dir, now := t.TempDir(), time.UnixMilli(1e12)
	store := open(t, dir)
	defer func() { check(t, store.Close()) }()
	job := &cell.Job{Id: 1, FirstVersion: 1}
	ended := func(index uint32, cause string) *cell.Event {
		return &cell.Event{AtMs: now.UnixMilli(), Kind: "exited", Job: "o/a", Index: &index, Cause: cause, Message: cause, Ended: &cell.Placement{Id: uint64(index), JobId: 1, Version: 1, Index: index}}
	}
	check(t, store.Append(1, []*cell.Event{{AtMs: now.UnixMilli(), Kind: "submitted", Job: "o/a", Actor: "o", Message: "submitted"}, ended(0, "failed")}))
	var floors Floors
	const size = 64 * cell.KiB
	trim := func(at time.Time) (events []string, ends int) {
		var err error
		floors, err = store.RaiseFloors(floors, at, size)
		check(t, err)
		check(t, store.Prune(t.Context(), floors))
		placements, err := store.Ended(job, 0, 1e6)
		check(t, err)
		return messages(t, store, Filter{}, nil), len(placements)
	}
	for index := uint32(1); index < 2000; index++ {
		if check(t, store.Append(uint64(index)+1, []*cell.Event{ended(index, "succeeded")})); index%100 == 0 {
			trim(now)
		}
	}
	events, ends := trim(now)
	var kept int64
	for _, g := range store.segments(Routine) {
		kept += g.Bytes
	}
	if kept < size/2*7/8 || kept > size/2*9/8 || ends != len(events)-1 || fmt.Sprint(events[len(events)-2:]) != "[failed submitted]" {
		t.Errorf("%d bytes of routine are kept, and %d ends, of %v", kept, ends, events)
	}
	for _, later := range []struct {
		days, events, ends int
	}{{29, len(events), ends}, {31, 1, 0}, {366, 0, 0}} {
		if events, ends := trim(now.AddDate(0, 0, later.days)); len(events) != later.events || ends != later.ends {
			t.Errorf("after %d days there are %d events and %d ends", later.days, len(events), ends)
		}
	}
	keys, err := store.db.NewIter(nil)
	check(t, err)
	for keys.First(); keys.Valid(); keys.Next() {
		if key := string(keys.Key()); key != formatKey && key != sequenceKey {
			t.Errorf("the key %q is left", key)
		}
	}
	check(t, keys.Close())

	// A tier that was emptied goes on.
	check(t, store.Append(3000, []*cell.Event{ended(1, "succeeded")}))
	check(t, store.Close())
	if store = open(t, dir); len(messages(t, store, Filter{Job: "o/a"}, floors)) != 1 {
		t.Error("the event after the pruning is lost")
	}
}

func TestEndsAreThoseOfTheCurrentRun(t *testing.T) {
	t.Parallel()
	store := open(t, t.TempDir())
	defer store.Close()
	check(t, store.Append(1, []*cell.Event{
		{Ended: &cell.Placement{Id: 7, JobId: 1, Version: 1, Index: 255}}, {Ended: &cell.Placement{Id: 8, JobId: 1, Version: 2, Index: 256}},
		{Ended: &cell.Placement{Id: 9, JobId: 1, Version: 2, Index: 255}}, {Ended: &cell.Placement{Id: 10, JobId: 2, Version: 2, Index: 255}},
	}))
	for firstVersion, want := range map[uint32][]uint64{1: {7, 9, 8}, 2: {9, 8}} {
		ended, err := store.Ended(&cell.Job{Id: 1, FirstVersion: firstVersion}, 255, 256)
		check(t, err)
		if !slices.EqualFunc(ended, want, func(p *cell.Placement, id uint64) bool { return p.Id == id }) {
			t.Errorf("from version %d: got %v, want %v", firstVersion, ended, want)
		}
	}
}
