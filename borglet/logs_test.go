//go:build linux

package borglet

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borglet/disk"
	"borgcell/borglet/logs"
	"borgcell/cell"
	"borgcell/cell/api"
)

func wantPiece(t *testing.T, stream api.Borglet_ReadLogClient, want string) {
	t.Helper()
	piece, err := stream.Recv()
	check(t, err)
	wantText(t, string(piece.Data), want)
}

// folderSize adds up the log files of a launch.
func folderSize(t *testing.T, dir string) (size int64) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), "std") {
			size += info.Size()
		}
	}
	return size
}

func TestAFollowerGetsEachLineAsItIsWrittenAndCanResume(t *testing.T) {
	r := started(t)
	o := r.batch("echo one; " + gate("a") + "; echo two >/dev/stderr; " + gate("b") + "; printf three >/dev/stdout")
	r.place(o)
	stream, err := r.Client.ReadLog(t.Context(), &api.ReadLogRequest{PlacementId: o.Id, Follow: true})
	check(t, err)
	wantPiece(t, stream, "one\n")
	r.open(o, "a")
	wantPiece(t, stream, "two\n")
	r.open(o, "b")
	wantPiece(t, stream, "three")
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Follow: true, StdoutOffset: 4, StderrOffset: 1})
	if want := [3]string{"three", "wo\n", ""}; err != nil || text != want {
		t.Errorf("resuming gave %q, %v", text, err)
	}
}

func TestFollowingCrossesRotation(t *testing.T) {
	r := started(t)
	const lines = 2_000_000 // Over a segment.
	o := r.batch(fmt.Sprint("seq ", lines))
	r.place(o)
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Follow: true})
	check(t, err)
	var want []byte
	for i := range lines {
		want = fmt.Appendln(want, i+1)
	}
	if text[0] != string(want) || text[api.LogData_NOTICE] != "" || int64(len(want)) <= logs.SegmentSize {
		t.Errorf("got %d bytes and the notice %q, want %d", len(text[0]), text[api.LogData_NOTICE], len(want))
	}
}

func TestALogIsCappedWhileItIsWritten(t *testing.T) {
	r := started(t)
	const limit, written = logs.MaxSegments * logs.SegmentSize, 200 * cell.MiB
	o := r.batch(fmt.Sprintf("echo; head -c %d /dev/zero; printf end", written-1))
	r.place(o)
	dir := filepath.Join(r.borglet.folder.Placement(o.Id), "0")
	eventually(t, "the task has ended", func() bool {
		if exists(dir) && folderSize(t, dir) > limit {
			t.Fatalf("the log has grown past %d", limit)
		}
		return r.Latest(o.Id).GetPhase() == cell.Progress_ENDED
	})
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id})
	check(t, err)
	if !strings.HasSuffix(text[0], "end") || int64(len(text[0])) != 40*cell.MiB+3 || !strings.Contains(text[api.LogData_NOTICE], "160MiB of stdout was dropped") {
		t.Errorf("got %d bytes and the notice %q", len(text[0]), text[api.LogData_NOTICE])
	}
}

func TestAFinishedTaskIsKeptForAWhileAfterItsEndIsConfirmed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.KeepFinished = time.Millisecond
	r.start()
	confirmed, unconfirmed := r.batch("mkdir -p a/b; chmod 0 a"), r.batch("echo kept")
	r.run(unconfirmed)
	r.run(confirmed)
	r.confirm(confirmed)
	eventually(t, "the log is gone", func() bool {
		_, err := r.ReadLog(&api.ReadLogRequest{PlacementId: confirmed.Id})
		return status.Code(err) == codes.NotFound && !exists(r.workFile(confirmed, ""))
	})
	wantText(t, r.stdout(unconfirmed), "kept\n")
	if got := r.Info().KeepFinishedMs; got != 1 {
		t.Errorf("the machine says it keeps them for %d ms", got)
	}
}

func TestThousandsOfFinishedTasksAreBoundedAndTheOldestGo(t *testing.T) {
	r := started(t)
	r.down()
	const extra = 50
	r.editStore(func(s *store) {
		for id := range uint64(maxFinished + extra) {
			s.put(idKey(kindFinished, id), &cell.Progress{Phase: cell.Progress_ENDED, Exit: &cell.Exit{AtMs: time.Now().UnixMilli() - 1e6 + int64(id)}})
		}
	})
	r.start()
	known := func(id uint64) bool {
		_, err := r.ReadLog(&api.ReadLogRequest{PlacementId: id})
		return status.Code(err) != codes.NotFound
	}
	eventually(t, "the oldest are gone", func() bool { return !known(extra - 1) })
	r.down()
	r.editStore(func(s *store) {
		found, err := s.load()
		if err != nil || len(found.finished) != maxFinished || found.finished[extra] == nil {
			t.Errorf("%d records are left, %v", len(found.finished), err)
		}
	})
}

func TestALargeDiskWithGigabytesFreeIsNotFull(t *testing.T) {
	for space, want := range map[disk.Space]string{
		{Total: 252 * cell.GiB, Free: 2 * cell.GiB}:   "",
		{Total: 252 * cell.GiB, Free: 900 * cell.MiB}: conditionDiskFull,
		{Total: 4 * cell.GiB, Free: 900 * cell.MiB}:   "",
		{Total: 200 * cell.MiB, Free: 20 * cell.MiB}:  conditionDiskFull,
	} {
		wantText(t, diskCondition(space, false), want)
	}
}

func TestAFullDiskIsAConditionThatSparesTheRecordsAndClearsItself(t *testing.T) {
	needRoot(t, "mount a small disk")
	t.Parallel()
	small := t.TempDir()
	check(t, unix.Mount("small", small, "tmpfs", 0, "size=128m"))
	t.Cleanup(func() { check(t, unix.Unmount(small, unix.MNT_DETACH)) })
	r := newRig(t)
	r.config.Dir = filepath.Join(small, "borglet")
	r.start()
	old := r.batch("echo old")
	r.run(old)
	r.confirm(old)
	ballast := filepath.Join(small, "ballast")
	check(t, os.WriteFile(ballast, make([]byte, 80*cell.MiB), 0o600))
	eventually(t, "the condition is set", func() bool { return r.Info().Condition == conditionDiskFull })
	if exists(r.workFile(old, "")) {
		t.Error("a finished task was kept on a full disk")
	}

	flood := r.batch("head -c 45000000 /dev/zero; head -c 45000000 /dev/zero >&2")
	r.run(flood)
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: flood.Id})
	check(t, err)
	if space, err := disk.Measure(small); err != nil || space.Free < 24*cell.MiB || !strings.Contains(text[api.LogData_NOTICE], "stderr was dropped") {
		t.Errorf("the logs left %v, with the notice %q: %v", space, text[api.LogData_NOTICE], err)
	}
	check(t, os.Remove(ballast))
	eventually(t, "the condition is cleared", func() bool { return r.Info().Condition == "" })
}
