package store

import (
	"context"
	"errors"
	"fmt"
	"os"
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
	member := must(Open(t.Context(), Config{Dir: t.TempDir() + "/etcd"}))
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
	loaded, _, err := member.Load(t.Context())
	if check(t, err); !loaded.Equal(want) {
		t.Fatal("the stored cell is not the one expected")
	}
}

func countKeys(t *testing.T, member *Member, prefix string) int64 {
	return must(member.client.Get(t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())).Count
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
	if err := old.Checkpoint(t.Context(), live.Records(), old.Head()); !errors.Is(err, ErrDeposed) {
		t.Errorf("its checkpoint gave %v", err)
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

// crashAfter runs write with a writer that lasts for only so many transactions, and reports whether that was enough.
func crashAfter(t *testing.T, steps int, writer *Writer, write func() error) (finished bool) {
	defer func() {
		if cause := recover(); cause != nil && cause != errCrashed { //nolint:errorlint // It is the very value.
			panic(cause)
		}
	}()
	writer.partBytes, writer.client = 200, crashing{writer.client, &steps}
	check(t, write())
	return true
}

func TestACrashAtAnyStepOfALargeCommitLeavesAllOrNothing(t *testing.T) {
	member, _, live := founded(t)
	steps := 0
	for finished := false; !finished; steps++ {
		writer, changed := must(member.TakeOver(t.Context())), live.Clone()
		if finished = crashAfter(t, steps, writer, func() error { return writer.Commit(t.Context(), submit(changed, "job", 6, "x")) }); finished {
			live = changed
		}
		expectStored(t, member, live)
		// What was left of the commit must not become part of a later one.
		writer = must(member.TakeOver(t.Context()))
		check(t, writer.Commit(t.Context(), submit(live, "small", 1, fmt.Sprint(steps))))
		expectStored(t, member, live)
	}
	if steps < 4 {
		t.Errorf("the commit took only %d steps", steps)
	}
}

func TestACrashAtAnyStepOfACheckpointLosesNothing(t *testing.T) {
	member, writer, live := founded(t)
	check(t, writer.Commit(t.Context(), submit(live, "a", 6, "old")))
	check(t, writer.Checkpoint(t.Context(), live.Records(), writer.Head()))
	steps := 0
	for finished := false; !finished; steps++ {
		writer := must(member.TakeOver(t.Context()))
		check(t, writer.Trim(t.Context(), writer.Head().Sequence))
		check(t, writer.Commit(t.Context(), submit(live, "a", 6, fmt.Sprint(steps))))
		finished = crashAfter(t, steps, writer, func() error { return writer.Checkpoint(t.Context(), live.Records(), writer.Head()) })
		expectStored(t, member, live)
	}
	if parts := countKeys(t, member, checkpointPrefix); steps <= partsPerRead+2 || parts != int64(steps-2) {
		t.Errorf("a checkpoint of %d steps has left %d parts", steps, parts)
	}
}

func TestTheLogIsTrimmedOnlyAsFarAsCheckpointAndHistoryBothGo(t *testing.T) {
	member, writer, live := founded(t)
	check(t, writer.Commit(t.Context(), submit(live, "a", 3, "x")))
	check(t, writer.Commit(t.Context(), submit(live, "b", 2, "x")))
	old := must(member.client.Get(t.Context(), headKey)).Header.Revision
	check(t, writer.Checkpoint(t.Context(), live.Records(), writer.Head()))
	check(t, writer.Commit(t.Context(), submit(live, "c", 1, "x")))
	expectLogFrom := func(after uint64, want ...string) {
		t.Helper()
		var got []string
		note := func(head Head, changes *state.Changes) error {
			got = append(got, fmt.Sprint(head.Sequence, ":", len(changes.Events)))
			return nil
		}
		if err := member.Replay(t.Context(), after-1, 5, note); !errors.Is(err, ErrTrimmed) {
			t.Errorf("reading from before %d gave %v", after, err)
		}
		if check(t, member.Replay(t.Context(), after, 5, note)); !slices.Equal(got, want) {
			t.Errorf("after %d the log has %v", after, got)
		}
		expectStored(t, member, live)
	}
	check(t, writer.Trim(t.Context(), 2))
	expectLogFrom(2, "3:3", "4:2", "5:1")
	check(t, writer.Trim(t.Context(), 5))
	expectLogFrom(4, "5:1")
	if _, err := member.client.Get(t.Context(), headKey, clientv3.WithRev(old)); err == nil {
		t.Error("an old revision can still be read")
	}
}

func TestAFollowerGetsEveryCommitInOrder(t *testing.T) {
	member, writer, live := founded(t)
	const last = 2 + 2*commitsPerRead
	followed, errDone := state.New(), errors.New("done")
	ended := make(chan error)
	for i := 0; writer.Head().Sequence < last; i++ {
		if i == commitsPerRead+10 {
			go func() {
				ended <- member.Follow(t.Context(), 0, func(head Head, changes *state.Changes) error {
					for _, record := range changes.Records {
						followed.Apply(record)
					}
					if head.Sequence == last {
						return errDone
					}
					return nil
				})
			}()
		}
		check(t, writer.Commit(t.Context(), submit(live, "a", 1+i%3, fmt.Sprint(i))))
	}
	if err := <-ended; !errors.Is(err, errDone) || !followed.Equal(live) {
		t.Errorf("following ended in %v, and the copy is equal: %t", err, followed.Equal(live))
	}
}

func TestACellIsCreatedFromRecordsAndSalvagedWholeAfterACrash(t *testing.T) {
	_, _, live := founded(t)
	dir := t.TempDir()
	check(t, Create(t.Context(), dir+"/etcd", live.Records(), 70))
	// What a crash would leave: the file is from before the last commits, and the log is not closed.
	check(t, os.CopyFS(dir+"/crashed", os.DirFS(dir+"/etcd")))
	member := must(Open(t.Context(), Config{Dir: dir + "/etcd"}))
	defer member.Close()
	check(t, must(member.TakeOver(t.Context())).Commit(t.Context(), submit(live, "a", 2, "x")))
	check(t, errors.Join(os.RemoveAll(dir+"/crashed/member/wal"), os.CopyFS(dir+"/crashed/member/wal", os.DirFS(dir+"/etcd/member/wal"))))
	events := 0
	salvaged, head, err := Salvage(t.Context(), dir+"/crashed", dir+"/scratch", 0, func(_ Head, changes *state.Changes) error {
		events += len(changes.Events)
		return nil
	})
	if check(t, err); !salvaged.Equal(live) || head != (Head{1, 72}) || events != 2 {
		t.Errorf("salvaged %d events up to %v, and the cell is equal: %t", events, head, salvaged.Equal(live))
	}
}

func TestWhatIsStoredOfAJobDoesNotGrowWithItsTasks(t *testing.T) {
	_, writer, live := founded(t)
	tx := live.Begin(time.Now())
	check(t, tx.Register("m", "key", "127.0.0.1:1", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: cell.MaxCPUMillis, RamBytes: cell.MaxSize}}))
	spec := (&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "wide", Shell: strings.Repeat("x", 100_000), Replicas: new(uint32(cell.MaxReplicas))}).WithDefaults("admin")
	check(t, tx.Run("admin", func(tx *state.Tx) error {
		_, err := tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
		return err
	}))
	const placed = 10_000
	for index := range uint32(placed) {
		if !tx.Place(state.Claim{JobID: live.JobNamed("admin/wide").Id, Version: 1, Index: index, Machine: "m"}) {
			t.Fatalf("task %d was not placed", index)
		}
	}
	check(t, writer.Commit(t.Context(), tx.Commit()))
	check(t, writer.Checkpoint(t.Context(), live.Records(), writer.Head()))
	if writer.checkpointBytes > 101_000+50*placed {
		t.Errorf("the cell takes %d bytes", writer.checkpointBytes)
	}
}

func TestDefragmentingGivesSpaceBackAndKeepsTheCell(t *testing.T) {
	member, writer, live := founded(t)
	check(t, writer.Commit(t.Context(), submit(live, "a", 80, strings.Repeat("x", 100_000))))
	for i := range 10 { // A service keeps that many versions.
		check(t, writer.Commit(t.Context(), submit(live, "a", 80, fmt.Sprint("small ", i))))
	}
	check(t, writer.Checkpoint(t.Context(), live.Records(), writer.Head()))
	check(t, writer.Trim(t.Context(), writer.Head().Sequence))
	before, _ := member.Space()
	check(t, member.Defragment())
	if after, _ := member.Space(); before < 8<<20 || after > 1<<20 {
		t.Errorf("the file went from %d to %d bytes", before, after)
	}
	check(t, writer.Commit(t.Context(), submit(live, "b", 1, "x")))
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
