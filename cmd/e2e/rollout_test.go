//go:build linux

package e2e_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"borgcell/cell/api"
)

// A task turns healthy once the gate of its release and index is open, and records that and its stop.
const gatedRelease = `
service(name = "web", replicas = 3, env = {"RELEASE": %q}, update = rollout(healthy_for = "0s", deadline = %q),
    command = '''task="$RELEASE.$BORG_TASK_INDEX"; trap 'record stop $task; exit' TERM
gate $task && record healthy $task && touch ready; gate never''',
    health = command_check("test -e ready", interval = "100ms"))`

func TestRolloutsGoOnAndRollBackThroughAChangeOfMaster(t *testing.T) {
	t.Parallel()
	r, all := newReplicatedCell(t)
	r.startBorglet("m0")
	r.startBorglet("m1")
	for _, task := range []string{"v1.0", "v1.1", "v1.2", "v2.0"} {
		r.openGate(task)
	}
	r.borgcfg("up", r.jobFile(gatedRelease, "v1", "1m"))
	r.retrying()
	awaitSuccessor := func(index int) {
		r.await("a successor runs and is not healthy", func() bool {
			task := r.tasks("web")[index]
			return task.Other.GetState() == "running" && task.Other.Version > task.Version
		})
	}

	up := r.spawn(r.Command("borgcfg", "up", "--yes", r.jobFile(gatedRelease, "v2", "1m")))
	awaitSuccessor(1)
	leader, _ := r.leaderOf(all)
	leader.Kill()
	r.openGate("v2.1")
	r.openGate("v2.2")
	r.expectExit(0, up)
	r.startReplica(leader)
	r.awaitMasters(all...)
	pids := r.awaitRunning("web")

	// The first task of this release turns healthy, and the second never does.
	r.openGate("v3.0")
	up = r.spawn(r.Command("borgcfg", "up", "--yes", r.jobFile(gatedRelease, "v3", "1m")))
	awaitSuccessor(1)
	r.borgcfg("up", "--detach", r.jobFile(gatedRelease, "v3", "2s"))
	leader, _ = r.leaderOf(all)
	leader.Kill()
	r.expectExit(1, up)
	wantText(t, up.Output(), "failed: no progress in 2s: task 1 on m", "rolled back to version 2")
	if now := r.awaitRunning("web"); !slices.Equal(now[1:], pids[1:]) {
		t.Errorf("tasks that were never replaced went from %v to %v", pids[1:], now[1:])
	}
	r.await("what the rollback replaced has stopped", func() bool {
		return !slices.ContainsFunc(r.tasks("web"), func(task *api.TaskStatus) bool { return task.Other != nil })
	})

	// By the tasks' own account, each index had a healthy one throughout.
	ledger, err := os.ReadFile(r.ledgerFile())
	r.check(err)
	healthy := map[string]bool{}
	for line := range strings.Lines(string(ledger)) {
		event, task, _ := strings.Cut(strings.TrimSpace(line), " ")
		healthy[task] = event == "healthy"
		index := task[len("v1"):]
		if !healthy["v1"+index] && !healthy["v2"+index] && !healthy["v3"+index] {
			t.Fatalf("nothing served after %q:\n%s", line, ledger)
		}
	}
	if got, want := fmt.Sprint(healthy), "map[v1.0:false v1.1:false v1.2:false v2.0:true v2.1:true v2.2:true v3.0:false v3.1:false]"; got != want {
		t.Errorf("the tasks ended up as %s, want %s", got, want)
	}
}
