//go:build linux

package borglet

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borglet/borglettest"
	"borgcell/cell"
	"borgcell/cell/durable"
)

// secondBinary returns a copy of the test's binary, which a keeper takes for another.
func (r *rig) secondBinary() string {
	r.t.Helper()
	own, err := os.Open("/proc/self/exe")
	check(r.t, err)
	defer own.Close()
	path := filepath.Join(r.t.TempDir(), "second")
	check(r.t, durable.Copy(path, own, 0o755))
	return path
}

// upgradeTo restarts the borglet as a binary, and checks that the same keeper now runs that.
func (r *rig) upgradeTo(binary string) {
	r.t.Helper()
	before := r.keeperPID()
	r.down()
	r.startProcess(fmt.Sprintf("exec %q", binary))
	if now := binaryOf(before); now != binary || r.keeperPID() != before {
		r.t.Fatalf("the keeper was process %d, which runs %q, and is %d", before, now, r.keeperPID())
	}
}

// Copying a binary while another test forks would leave it busy, so these tests are not parallel.

func TestATaskThatEndsDuringAnUpgradeLosesNoOutputAndNoStatus(t *testing.T) {
	r := newRig(t).start()
	own, err := os.Executable()
	check(t, err)
	lasting := r.batch("echo up; " + gate("end") + "; exit 99")
	r.launch(lasting)
	for _, binary := range []string{r.secondBinary(), own} {
		o := r.batch(`trap "echo last; exit 7" USR1; echo up; sleep 3600 >/dev/null 2>&1 & wait`)
		task, keeper := r.launch(o), r.keeperPID()
		// The keeper is held right after its exec, mostly before it has opened anything, while the task ends.
		var meddling sync.WaitGroup
		meddling.Go(func() {
			waitUntil(func() bool { return binaryOf(keeper) == binary })
			_ = syscall.Kill(keeper, syscall.SIGSTOP)
			_ = syscall.Kill(task, syscall.SIGUSR1)
			waitUntil(func() bool { return !running(task) })
			_ = syscall.Kill(keeper, syscall.SIGCONT)
		})
		r.upgradeTo(binary)
		meddling.Wait()
		wantExit(t, r.end(o), cell.Exit_EXITED, 7)
		wantText(t, r.stdout(o), "up\nlast\n")
	}
	r.open(lasting, "end")
	wantExit(t, r.end(lasting), cell.Exit_EXITED, 99)
}

// waitUntil looks much more often than eventually does, and leaves it to others to notice that it gave up.
func waitUntil(holds func() bool) {
	for began := time.Now(); !holds() && time.Since(began) < borglettest.Patience; {
		time.Sleep(100 * time.Microsecond)
	}
}

func binaryOf(pid int) string {
	path, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return path
}

func TestAnUpgradeLeavesAStoppingTaskItsGrace(t *testing.T) {
	r := newRig(t).start()
	// The shell dies of SIGTERM at once, and its child takes its time.
	o := r.service(`(trap "echo stopping; ` + gate("end") + `; echo done; exit" TERM; echo up; while :; do sleep 0.01; done) 2>/dev/null & wait`)
	o.spec.Grace = durationpb.New(time.Hour)
	pid := r.launch(o)
	r.place(o.stopping())
	awaitGone(t, pid)
	eventually(t, "it is stopping", func() bool { return strings.Contains(r.stdout(o), "stopping") })
	r.upgradeTo(r.secondBinary())
	r.open(o, "end")
	wantExit(t, r.end(o), cell.Exit_STOPPED, 143)
	wantText(t, r.stdout(o), "up\nstopping\ndone\n")
}

func TestIsolationKeepsAnAllocsSharedMemoryThroughAnUpgrade(t *testing.T) {
	r := confined(t).start()
	alloc := r.alloc(1)
	writer := r.batch("echo shared >/dev/shm/file; echo up; " + gate("go")).in(alloc)
	r.place(alloc)
	r.launch(writer)
	r.upgradeTo(r.secondBinary())
	wantText(t, r.run(r.batch("cat /dev/shm/file").in(alloc)), "shared\n")
}
