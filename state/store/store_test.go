package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// founded returns a writer, and the cell as it has stored it.
func founded(t *testing.T) (*Member, *Writer, *state.Cell) {
	t.Parallel()
	member := must(Open(t.Context(), t.TempDir()+"/etcd"))
	t.Cleanup(member.Close)
	writer, live := must(member.TakeOver(t.Context())), state.New()
	tx := live.Begin(time.Now())
	tx.Found("local", identity.Identity{Name: "admin"})
	check(t, writer.Commit(t.Context(), tx.Commit()))
	return member, writer, live
}

// submit changes live by a file of that many jobs.
func submit(live *state.Cell, prefix string, jobs int, shell string) *state.Changes {
	request := &api.SubmitRequest{File: &api.JobFile{}}
	for i := range jobs {
		request.File.Jobs = append(request.File.Jobs, (&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: fmt.Sprint(prefix, i), Shell: shell}).WithDefaults("admin"))
	}
	tx := live.Begin(time.Now())
	must(0, tx.Run("admin", func(tx *state.Tx) error {
		_, err := tx.Submit(request)
		return err
	}))
	return tx.Commit()
}

func expectStored(t *testing.T, member *Member, want *state.Cell) {
	t.Helper()
	if !must(must(member.TakeOver(t.Context())).Load(t.Context())).Equal(want) {
		t.Fatal("the stored cell is not the one expected")
	}
	if left := must(member.client.Get(t.Context(), stagePrefix, clientv3.WithPrefix())); left.Count > 0 {
		t.Errorf("%d staged chunks are left", left.Count)
	}
}

func TestADeposedWriterNeitherWritesNorAnswers(t *testing.T) {
	member, old, live := founded(t)
	before := live.Clone()
	check(t, old.Confirm(t.Context()))
	must(member.TakeOver(t.Context()))
	if err := old.Commit(t.Context(), submit(live, "late", 1, "x")); !errors.Is(err, ErrDeposed) {
		t.Errorf("its commit gave %v", err)
	}
	if err := old.Confirm(t.Context()); !errors.Is(err, ErrDeposed) {
		t.Errorf("its read gave %v", err)
	}
	expectStored(t, member, before)
}

func TestACommitLargerThanATransactionIsStoredWhole(t *testing.T) {
	member, writer, live := founded(t)
	check(t, writer.Commit(t.Context(), submit(live, "big", 200, strings.Repeat("x", 100_000))))
	check(t, writer.Commit(t.Context(), submit(live, "big", 200, "small")))
	expectStored(t, member, live)
}

// crashing lets only so many transactions through.
type crashing struct {
	clientv3.KV
	left *int
}

func (c crashing) Txn(ctx context.Context) clientv3.Txn {
	if *c.left--; *c.left < 0 {
		panic(errCrashed)
	}
	return c.KV.Txn(ctx)
}

var errCrashed = errors.New("crashed")

func TestACrashAtAnyStepOfALargeCommitLeavesAllOrNothing(t *testing.T) {
	member, _, live := founded(t)
	outcomes := map[bool]int{}
	for steps, finished := 0, false; !finished; steps++ {
		writer := must(member.TakeOver(t.Context()))
		_, sequence := writer.Head()
		writer.chunkBytes, writer.client = 300, &clientv3.Client{KV: crashing{member.client.KV, new(steps)}}
		changed := live.Clone()
		func() {
			defer func() {
				if cause := recover(); cause != nil && cause != errCrashed { //nolint:errorlint // It is the very value.
					panic(cause)
				}
			}()
			check(t, writer.Commit(t.Context(), submit(changed, "job", 6, fmt.Sprint("version ", steps))))
			finished = true
		}()
		_, after := must(member.TakeOver(t.Context())).Head()
		if outcomes[after > sequence]++; after > sequence {
			live = changed
		}
		expectStored(t, member, live)
	}
	if outcomes[false] < 3 || outcomes[true] < 3 {
		t.Errorf("crashes fell %d times before the commit point and %d times after", outcomes[false], outcomes[true])
	}
}

func TestEventsStayInTheOutboxUntilTrimmed(t *testing.T) {
	_, writer, live := founded(t)
	check(t, writer.Commit(t.Context(), submit(live, "a", eventsPerWrite+1, "x")))
	check(t, writer.Commit(t.Context(), submit(live, "b", 2, "x")))
	outbox := func(after uint64) (batches []string) {
		check(t, writer.Outbox(t.Context(), after, func(sequence uint64, events []*cell.Event) error {
			batches = append(batches, fmt.Sprint(sequence, ":", len(events)))
			return nil
		}))
		return batches
	}
	if got := outbox(1); !slices.Equal(got, []string{"2:1025", "3:2"}) {
		t.Errorf("after the first commit the outbox has %v", got)
	}
	check(t, writer.TrimOutbox(t.Context(), 2))
	if got := outbox(0); !slices.Equal(got, []string{"3:2"}) {
		t.Errorf("once trimmed it has %v", got)
	}
}

func TestCompactionDropsOldValuesAndKeepsTheCell(t *testing.T) {
	member, writer, live := founded(t)
	check(t, writer.Commit(t.Context(), submit(live, "a", 3, "old")))
	old := must(member.client.Get(t.Context(), headKey)).Header.Revision
	check(t, writer.Commit(t.Context(), submit(live, "a", 3, "new")))
	check(t, writer.Compact(t.Context()))
	if _, err := member.client.Get(t.Context(), headKey, clientv3.WithRev(old)); err == nil {
		t.Error("an old revision can still be read")
	}
	expectStored(t, member, live)
}

func TestANewerFormatIsRefusedUntouched(t *testing.T) {
	member, _, _ := founded(t)
	revision := must(member.client.Put(t.Context(), formatKey, fmt.Sprint(Format+1))).Header.Revision
	if _, err := member.TakeOver(t.Context()); err == nil || !strings.Contains(err.Error(), "use a newer one") {
		t.Errorf("taking over gave %v", err)
	}
	if now := must(member.client.Get(t.Context(), headKey)).Header.Revision; now != revision {
		t.Errorf("the revision went from %d to %d", revision, now)
	}
}
