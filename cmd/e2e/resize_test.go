//go:build linux

package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"borgcell/cell"
)

// cgroupSetting reads a file of a process's cgroup, on v1 or else on v2. Their mounts are the usual ones.
func (r *rig) cgroupSetting(pid int32, controller, v1, v2 string) string {
	r.t.Helper()
	memberships, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	r.check(err)
	var path string
	if match := regexp.MustCompile(`(?m)^\d+:(?:.*,)?` + controller + `(?:,.*)?:(.*)$`).FindSubmatch(memberships); match != nil {
		path = filepath.Join("/sys/fs/cgroup", controller, string(match[1]), v1)
	} else {
		path = filepath.Join("/sys/fs/cgroup", string(regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(memberships)[1]), v2)
	}
	value, err := os.ReadFile(path)
	r.check(err)
	return strings.TrimSpace(string(value))
}

func TestAResizeChangesTheCgroupAndKeepsThePid(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root is sure to get cgroups")
	}
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	// It holds 48MiB until the gate opens, which the first limit has no room for.
	sized := func(cpu float64, ram string) string {
		return r.jobFile(`service(name = "s", cpu = %g, ram = %q, grace = "0s", backoff = "10ms", update = rollout(healthy_for = "0s"),
			command = "gate grow; head -c 48M /dev/zero >/dev/shm/held; record held; gate release; rm /dev/shm/held; gate never")`, cpu, ram)
	}
	r.borgcfg("up", sized(0.5, "32MiB"))
	pid := r.tasks("s")[0].Pid
	want := func(ram int64, weights ...string) {
		t.Helper()
		limit := r.cgroupSetting(pid, "memory", "memory.limit_in_bytes", "memory.max")
		weight := r.cgroupSetting(pid, "cpu", "cpu.shares", "cpu.weight")
		if task := r.tasks("s")[0]; task.Pid != pid || limit != fmt.Sprint(ram) || weight != weights[0] && weight != weights[1] {
			t.Fatalf("pid %d has the limit %s and the weight %s, want pid %d, %d and one of %v", task.Pid, limit, weight, pid, ram, weights)
		}
	}
	want(32*cell.MiB, "512", "50")

	r.borgcfg("up", "--detach", r.jobFile(`batch(name = "filler", cpu = 1, grace = "0s", command = "gate never")`))
	r.borgcfg("wait", "filler", "--for", "running")
	wantText(t, r.borgcfg("diff", sized(1.5, "128MiB")), "32MiB -> 128MiB (in place)")
	wantText(t, r.borgcfg("diff", sized(3, "128MiB")), "else a move")
	r.borgcfg("up", sized(1.5, "128MiB"))
	want(128*cell.MiB, "1536", "150")
	wantText(t, r.borgcfg("get", "events"), "evicted so that admin/s/0, of priority 120, can grow", "with no restart")
	r.openGate("grow")
	r.await("the task uses its new memory", func() bool { return r.ledger()["held"] == 1 })

	// The shrink waits for the memory to come free, through a restart of the borglet.
	r.borgcfg("up", "--detach", sized(1.5, "40MiB"))
	r.await("why says what the shrink waits for", func() bool { return strings.Contains(r.borgcfg("why", "s"), "it keeps its 128MiB of ram") })
	r.borglets["m1"].Kill()
	r.startBorglet("m1")
	want(128*cell.MiB, "1536", "150")
	r.openGate("release")
	r.await("both resizes are confirmed", func() bool { return countKind(r.events("s"), "resized") == 2 })
	want(40*cell.MiB, "1536", "150")

	// The next launch has the new size, which it outgrows.
	r.check(syscall.Kill(int(pid), syscall.SIGKILL))
	r.await("it outgrows its limit", func() bool { return strings.Contains(r.borgcfg("get", "events", "s"), "its own memory limit of 40MiB") })
}

func TestTheAutoscaleExampleFollowsItsLoad(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.borgcfg("up", "--detach", filepath.Join(examplesDir(), "autoscale.borg"), "--var", "UP_AFTER=0s")
	r.await("it has a second task", func() bool { return len(r.pids()) == 2 })
	wantText(t, r.borgcfg("get", "events", "workers"), "from 1 to 2, because its tasks use")
}
