//go:build linux

package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestRedisKeepsItsDataAcrossRolloutsAndIsReachedByName(t *testing.T) {
	needs(t, "redis-server")
	if os.Geteuid() != 0 {
		t.Skip("only root can give tasks a resolv.conf")
	}
	t.Parallel()
	r := newCell(t)
	resolver := r.hostResolver("example.test", "192.0.2.1")
	r.startBorglet("m1", resolver...)
	r.setSecret("redis-password", "first\n")
	port := r.takePorts(1)
	visit := func(policy string, visits int) {
		t.Helper()
		r.borgcfg("up", "--yes", filepath.Join(examplesDir(), "redis.borg"), "--var", fmt.Sprint("PORT=", port), "--var", "POLICY="+policy)
		task := r.tasks("redis")[0]
		if count := r.logs("visit")[0]; count != fmt.Sprintln(visits) || int(task.Attempt) != visits || task.Machine != "m1" || int(task.Ports["redis"]) != port {
			t.Fatalf("Redis counts %q, want %d in as many attempts, and is %v", count, visits, task)
		}
	}
	visit("noeviction", 1)
	r.startBorglet("m2", append(resolver, "--cpu", "8")...)
	r.setSecret("redis-password", "second\n", "--no-rollout")
	visit("allkeys-lru", 2)
}
