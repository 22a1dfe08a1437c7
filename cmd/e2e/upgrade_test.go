//go:build linux

package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"borgcell/cmd/internal/testbed"
)

// release installs the programs at their usual place, as a package manager would: new files with other contents.
func (r *rig) release(version string, programs ...string) {
	r.t.Helper()
	r.Bin = r.path("installed")
	r.check(os.MkdirAll(r.Bin, 0o755))
	for _, program := range programs {
		// Another process writes it, since a file that was open here during some test's fork is too busy to run.
		install := exec.Command("/bin/sh", "-c", `{ cat "$0"; echo "$2"; } >"$1.new" && chmod 755 "$1.new" && mv "$1.new" "$1"`,
			filepath.Join(binDir(), program), filepath.Join(r.Bin, program), version)
		r.check(install.Run())
	}
}

// keeperOf returns the parent of a task.
func (r *rig) keeperOf(pid int32) int {
	r.t.Helper()
	process, err := procfs.NewProc(int(pid))
	r.check(err)
	stat, err := process.Stat()
	r.check(err)
	return stat.PPID
}

func (r *rig) runsInstalled(pid int, program string) bool {
	r.t.Helper()
	running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	r.check(err)
	installed, err := os.Stat(filepath.Join(r.Bin, program))
	r.check(err)
	return os.SameFile(running, installed)
}

func (r *rig) endDaemon(daemon *testbed.Process) {
	r.t.Helper()
	daemon.Signal(syscall.SIGTERM)
	r.expectExit(0, daemon)
}

func TestAnUpgradeRestartsNoTaskAndLosesNothing(t *testing.T) {
	t.Parallel()
	r, masters := newReplicatedCell(t)
	r.release("1", "borglet", "borgcfg")
	r.startBorglet("m1")
	r.borgcfg("up", "--detach", r.jobFile(`
service(name = "steady", command = "exec sleep 3600")
batch(name = "counter", command = 'n=0; until [ -e %s ]; do echo $((n += 1)); sleep 0.01; done; echo last $n; exit 42')`, r.path("tools", "gate.end")))
	r.borgcfg("wait", "--all", "--for", "running")
	before := r.retrying().tasks("")
	keeper := r.keeperOf(before[0].Pid)

	r.release("2", "borglet", "borgmaster")
	if r.runsInstalled(keeper, "borglet") {
		t.Fatal("the two releases are the same")
	}
	for _, m := range masters {
		r.endDaemon(m.Process)
		r.borgcfg("run", "--", "true") // The other two carry on.
		r.startReplica(m)
		r.awaitMasters(masters...)
	}
	r.endDaemon(r.borglets["m1"])
	r.startBorglet("m1")
	if !r.runsInstalled(keeper, "borglet") {
		t.Error("the keeper still runs the old binary")
	}
	r.borgcfg("run", "--", "true")
	r.retrying()
	for _, old := range before {
		if now := r.tasks(old.Name)[0]; now.Pid != old.Pid || now.Attempt != 1 || now.State != "running" || r.keeperOf(now.Pid) != keeper {
			t.Errorf("the task %v is now %v", old, now)
		}
	}

	r.openGate("end")
	r.awaitEnd("counter")
	if task := r.tasks("counter")[0]; task.GetExitCode() != 42 || task.Attempt != 1 {
		t.Errorf("the task ended as %v", task)
	}
	lines := slices.Collect(strings.Lines(r.logs("counter")[0]))
	for i, line := range lines {
		want := strconv.Itoa(i + 1)
		if i == len(lines)-1 {
			want = fmt.Sprint("last ", i)
		}
		if line != want+"\n" {
			t.Fatalf("line %d of %d is %q", i+1, len(lines), line)
		}
	}
	if len(lines) == 0 {
		t.Error("there is no output")
	}
}
