//go:build linux

package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"borgcell/cmd/internal/testbed"
)

const nobody = 65534

// A user prepares to run the programs as somebody.
type user func(program string, args ...string) *exec.Cmd

// asRootAndOrdinaryUser runs a test as each, since a borglet with root works differently from one without.
func asRootAndOrdinaryUser(t *testing.T, test func(*testing.T, *rig, user)) {
	t.Parallel()
	t.Run("root", func(t *testing.T) {
		if os.Geteuid() != 0 {
			t.Skip("needs root")
		}
		t.Parallel()
		r := newRig(t)
		test(t, r, r.Command)
	})
	t.Run("ordinary user", func(t *testing.T) {
		t.Parallel()
		r := newRig(t)
		if os.Geteuid() != 0 {
			test(t, r, r.Command)
			return
		}
		for _, folder := range []string{"", "home", "tmp", "races"} {
			r.check(os.Chown(r.path(folder), nobody, nobody))
		}
		test(t, r, func(program string, args ...string) *exec.Cmd {
			command := r.Command(program, args...)
			command.Dir, command.SysProcAttr = r.Dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			return command
		})
	})
}

func (r *rig) wantNothingLeft() {
	r.t.Helper()
	if left, err := testbed.Offspring(r.Dir); err != nil || len(left) > 0 {
		r.t.Errorf("processes are left: %v (%v)", left, err)
	}
	if left, err := testbed.CgroupTrees(r.Dir); err != nil || len(left) > 0 {
		r.t.Errorf("cgroups are left: %v (%v)", left, err)
	}
	if left, err := os.ReadDir(r.path("tmp")); err != nil || len(left) > 0 {
		r.t.Errorf("temporary files are left: %v (%v)", left, err)
	}
}

func TestDevRunsABatchJobAndShowsItsOutput(t *testing.T) {
	asRootAndOrdinaryUser(t, func(t *testing.T, r *rig, as user) {
		output := r.expect(0, as("borgmaster", "dev", example("hello.borg"), "--exit"))
		wantText(t, output, "The cell is ready at 127.0.0.1:", "admin/hello succeeded: 3 tasks")
		for index := range 3 {
			wantText(t, output, fmt.Sprintf("Hello from task %d of 3, on dev\n", index))
		}
		r.wantNothingLeft()
	})
}

func TestDevExitsWithTheResultOfItsJobs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	file := r.jobFile(`batch(name = "doomed", command = "echo last words; exit 3")`)
	wantText(t, r.expect(1, r.Command("borgmaster", "dev", file, "--exit", "--listen", r.address(masterPorts))), "last words\n", "exited with status 3")
	r.wantNothingLeft()
}

func TestBorgcfgFindsDevWhoseTasksEndWithIt(t *testing.T) {
	asRootAndOrdinaryUser(t, func(t *testing.T, r *rig, as user) {
		file := r.jobFile(`service(name = "polite", command = 'trap "record terminated; exit" TERM; echo "uid $(id -u) waits"; gate never & wait')`)
		dev := r.spawn(as("borgmaster", "dev", file, "--listen", r.address(masterPorts)))
		r.awaitOutput(dev, "Press Ctrl-C")
		wantText(t, dev.Output(), "borgcfg finds it")

		var tasks []struct{ Pid int }
		r.check(json.Unmarshal([]byte(r.expect(0, as("borgcfg", "get", "tasks", "-o", "json"))), &tasks))
		if len(tasks) != 1 || !testbed.Alive(tasks[0].Pid) {
			t.Fatalf("borgcfg found the tasks %v, want one that runs", tasks)
		}
		var log string
		r.await("the task has set its trap", func() bool {
			log = r.expect(0, as("borgcfg", "logs", "polite"))
			return strings.Contains(log, "waits")
		})
		if strings.Contains(log, "uid 0 ") {
			t.Error("the task runs as root")
		}

		dev.Signal(syscall.SIGINT)
		r.expectExit(0, dev)
		if testbed.Alive(tasks[0].Pid) || r.ledger()["terminated"] != 1 {
			t.Errorf("the task did not end by SIGTERM: the ledger has %v", r.ledger())
		}
		r.wantNothingLeft()
		wantText(t, r.expect(5, as("borgcfg", "status")), "no credentials for any cell")
	})
}

func TestDevWithAFolderGoesOnWhereItLeftOff(t *testing.T) {
	asRootAndOrdinaryUser(t, func(t *testing.T, r *rig, as user) {
		dev := func(file string) string {
			return r.expect(0, as("borgmaster", "dev", file, "--exit", "--dir", r.path("kept"), "--listen", r.address(masterPorts)))
		}
		first := r.jobFile(`batch(name = "first", command = "record first; echo from the first run")`)
		dev(first)
		wantText(t, dev(first), "admin/first: unchanged", "from the first run\n")
		wantText(t, dev(r.jobFile(`batch(name = "second", command = "echo from the second run")`)), "from the second run\n")
		if runs := r.ledger()["first"]; runs != 1 {
			t.Errorf("an unchanged job ran %d times", runs)
		}
		r.wantNothingLeft()
	})
}
