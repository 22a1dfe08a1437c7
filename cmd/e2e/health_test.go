//go:build linux

package e2e_test

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"borgcell/cell/api"
)

// paste gives a line to a shell, as a user.
func (r *rig) paste(user, line string) string {
	r.t.Helper()
	shell := exec.Command("sh", "-c", line)
	shell.Env, shell.Dir = append(r.as(user).Env, "PATH="+r.Bin+":"+os.Getenv("PATH")), r.Dir
	return r.expect(0, shell)
}

// followAdvice waits for findings of some kinds, and runs the command of every finding.
func (r *rig) followAdvice(user string, kinds ...string) {
	r.t.Helper()
	health := &api.CellHealth{}
	r.await("status finds what is wrong", func() bool {
		r.check(protojson.Unmarshal([]byte(r.expect(0, r.as(user, "status", "-o", "json"))), health))
		return !slices.ContainsFunc(kinds, func(kind string) bool {
			return !slices.ContainsFunc(health.Findings, func(finding *api.Finding) bool { return finding.Kind == kind })
		})
	})
	for _, finding := range health.Findings {
		if r.paste(user, finding.Command) == "" {
			r.t.Errorf("%s printed nothing", finding.Command)
		}
	}
}

func TestEveryCommandThatStatusSuggestsWorks(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	wantText(t, r.borgcfg("status"), "Nothing is wrong.")
	r.Master.Kill()
	r.restartMaster("--backup-every", "0")
	r.addUser("vic", "viewer")
	r.addUser("ann", "user")
	for _, name := range []string{"m1", "m2", "m3"} {
		r.startBorglet(name)
	}
	r.borgcfg("quota", "set", "ann", "--band", "batch", "--cpu", "64", "--for", "1d")
	r.borgcfg("up", "--detach", r.jobFile(`
on = lambda machine: ['machine.name == "%%s"' %% machine]
service(name = "big", command = "x", cpu = 64)
service(name = "loop", command = "echo no config; exit 1", backoff = "10ms", constraints = on("m1"))
service(name = "pinned", command = "gate never", constraints = on("m2"))
batch(name = "sums", command = "exit 7", constraints = on("m1"))
batch(name = "greedy", owner = "ann", command = "x", cpu = 64)`))
	r.borglets["m3"].Kill()
	r.awaitRunning("pinned")
	r.borgcfg("drain", "m2", "--detach")
	kinds := []string{"pending_production", "crash_loop", "batch_failed", "unreachable", "drain_stuck", "quota_used", "quota_expiring", "no_backups", "no_spare_master"}
	r.followAdvice("vic", kinds...)
	wantText(t, r.borgcfg("status"), "CRITICAL   admin/big is production, and has 1 of 1 task pending", "\n           borgcfg logs admin/loop/0\n")
	r.followAdvice("admin", kinds...)
	health, err := r.Client.Health(r.ctx, &api.HealthRequest{})
	if err != nil || health.State != "critical" || slices.ContainsFunc(health.Findings, func(finding *api.Finding) bool { return finding.Kind == "no_backups" }) {
		t.Errorf("after a backup the health is %v, %v", health, err)
	}
}
