package history

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"borgcell/cell"
)

func TestEventsAndEndsAreFoundUntilPruned(t *testing.T) {
	dir := t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := Open(dir)
	check(err)
	event := func(at int64, job, message string, ended *cell.Placement) *cell.Event {
		return &cell.Event{AtMs: at, Job: job, Message: message, Ended: ended}
	}
	check(store.Append(1, []*cell.Event{
		event(10, "o/a", "1", &cell.Placement{Id: 7, JobId: 1, Version: 1, Index: 255}),
		event(10, "o/a-b", "2", nil),
		event(10, "o/a", "3", &cell.Placement{Id: 8, JobId: 1, Version: 2, Index: 256}),
	}))
	check(store.Append(2, []*cell.Event{event(20, "o/a", "4", &cell.Placement{Id: 9, JobId: 1, Version: 2, Index: 255}), event(20, "", "5", nil)}))
	check(store.Close())
	store, err = Open(dir)
	check(err)
	defer store.Close()
	check(store.Await(t.Context(), 2))

	expect := func(want, job string, limit int, firstVersion uint32) {
		t.Helper()
		events, err := store.Events(job, limit, func(*cell.Event) bool { return true })
		check(err)
		ended, err := store.Ended(&cell.Job{Id: 1, FirstVersion: firstVersion}, 255, 256)
		check(err)
		var got strings.Builder
		for _, event := range events {
			got.WriteString(event.Message)
		}
		for _, p := range ended {
			fmt.Fprint(&got, " p", p.Id)
		}
		if got.String() != want {
			t.Errorf("got %q, want %q", &got, want)
		}
	}
	expect("13245 p7 p9 p8", "", 10, 1)
	expect("134 p9 p8", "o/a", 10, 2)
	expect("34 p9 p8", "o/a", 2, 2)
	check(store.Prune(time.UnixMilli(15)))
	expect("45 p9", "", 10, 1)
	expect("4 p9", "o/a", 10, 1)
}
