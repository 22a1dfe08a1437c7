//go:build linux

package e2e_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"borgcell/cell/identity"
)

func TestMastersAreReplacedOneByOneAndTheCellKeepsEverything(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	first := &replica{r.Master, "master", r.Admin.Masters[0]}
	r.startBorglet("m1")
	r.addUser("ann", "user") // Her credentials, and the borglet's, know only the first master.
	r.check(os.WriteFile(r.path("payload"), []byte("from the package\n"), 0o644))
	r.borgcfg("up", r.jobFile(`service(name = "web", command = "cat payload; gate never", packages = [%q], constraints = ['machine.name != "none"'])`, r.path("payload")))
	pids := r.awaitRunning("web")
	second, third := r.addReplica("second"), r.addReplica("third")
	wantText(t, r.expect(0, r.as("ann", "get", "masters")), second.address, third.address)

	// A dead master's address is taken over, and another's place.
	third.Kill()
	r.check(os.RemoveAll(r.path(third.folder)))
	third = r.addReplica("third", "--listen", third.address)
	first.Kill()
	fourth := r.addReplica("fourth", "--replace", first.address)
	r.awaitMasters(second, third, fourth)

	// A running leader is removed, and says why it ends.
	leader, rest := r.leaderOf([]*replica{second, third, fourth})
	wantText(t, r.borgcfg("master", "remove", leader.address), "The cell has 2 masters, and can lose 0")
	r.expectExit(1, leader.Process)
	wantText(t, leader.Output(), "has been removed from its cell")
	r.awaitMasters(rest...)
	wantText(t, r.expect(1, r.Command("borgmaster", "serve", "--dir", r.path(first.folder))), "has been removed from its cell")

	r.expect(0, r.as("ann", "get", "jobs"))
	for _, m := range rest {
		if events := r.through(m).events(""); events[0].Kind != "founded" || countKind(events, "placed") != 1 {
			t.Errorf("%s has the history %v", m.folder, events)
		}
	}
	if now := r.awaitRunning("web"); !slices.Equal(now, pids) {
		t.Errorf("the task's pid went from %v to %v", pids, now)
	}
	// The package was uploaded to a master that is gone, and this machine has never seen it.
	r.startBorglet("m2")
	r.borgcfg("up", "--yes", r.jobFile(`service(name = "web", command = "cat payload; gate never", packages = [%q], constraints = ['machine.name == "m2"'])`, r.path("payload")))
	r.await("the task has read the package", func() bool { return r.logs("web")[0] == "from the package\n" })
	r.await("the first borglet knows the masters", func() bool {
		known := r.credentialsOf("m1").Masters
		return slices.Contains(known, rest[0].address) && slices.Contains(known, rest[1].address)
	})
}

func TestChangesOfMembershipThatWouldHarmTheCellAreRefused(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	first := &replica{r.Master, "master", r.Admin.Masters[0]}
	join := func(code int, folder, token string, flags ...string) string {
		return r.expect(code, r.Command("borgmaster", append([]string{"serve", "--dir", r.path(folder), "--listen", r.address(masterPorts), "--join", token}, flags...)...))
	}
	wantText(t, r.expect(1, r.Command("borgcfg", "master", "remove", first.address)), "is the cell's only master")
	wantText(t, r.expect(1, r.Command("borgcfg", "master", "remove", "127.0.0.1:1")), "there is no master at 127.0.0.1:1", first.address)
	wantText(t, join(3, "refused", r.token("machine")), "that token's kind is machine, and master is needed")
	wantText(t, join(2, "refused", ""), "--join is empty")
	wantText(t, join(1, "refused", r.token("master"), "--replace", first.address), "is running: only a dead one is replaced")
	if _, err := os.Stat(r.path("refused", "ca-key.pem")); err == nil {
		t.Error("a master that was refused has the cell's key")
	}

	token := r.token("master")
	second := &replica{folder: "second", address: r.address(masterPorts)}
	r.startReplica(second, "--listen", second.address, "--join", token)
	wantText(t, join(3, "refused", token), "borgcfg token create master")
	third := r.addReplica("third")
	// The same command line starts it again, though its token is spent.
	second.Signal(syscall.SIGTERM)
	r.expectExit(0, second.Process)
	r.startReplica(second, "--listen", second.address, "--join", token)

	third.Kill()
	wantText(t, r.expect(1, r.Command("borgcfg", "master", "remove", second.address)), "no majority: remove the dead ones first")
	// A master that has forgotten its votes could help to elect two leaders.
	r.check(os.RemoveAll(r.path("third", "etcd")))
	wantText(t, r.expect(1, r.Command("borgmaster", "serve", "--dir", r.path("third"))), "has lost its etcd folder")
	r.borgcfg("master", "remove", third.address)
	r.awaitMasters(first, second)
}

func TestOneOfSeveralMastersMovesToANewAddress(t *testing.T) {
	t.Parallel()
	r, all := newReplicatedCell(t)
	moved := all[1]
	moved.Kill()
	moved.address = r.address(masterPorts)
	r.startReplica(moved, "--listen", moved.address)
	r.awaitMasters(all...)
	all[0].Kill() // Now the cell needs its vote.
	r.borgcfg("user", "add", "ann")
	admin, err := identity.LoadCredentials(r.AdminFile())
	if r.check(err); !slices.Contains(admin.Masters, moved.address) {
		t.Errorf("the credentials name %v", admin.Masters)
	}
}

func TestMastersJoinAtTheSameTime(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	all := []*replica{{r.Master, "master", r.Admin.Masters[0]}}
	tokens := []string{r.token("master"), r.token("master")}
	for i, token := range tokens {
		m := &replica{folder: fmt.Sprint("joiner", i), address: r.address(masterPorts)}
		m.Process = r.spawn(r.Command("borgmaster", "serve", "--dir", r.path(m.folder), "--listen", m.address, "--join", token))
		all = append(all, m)
	}
	for _, m := range all {
		r.check(m.AwaitReady(r.ctx))
	}
	r.awaitMasters(all...)
}

func TestAMasterWhosePortForRaftIsClosedGetsNoVote(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	outside, inside := r.address(masterPorts), r.address(masterPorts)
	r.startRelay(outside, inside) // For gRPC alone.
	output := r.expect(1, r.Command("borgmaster", "serve", "--dir", r.path("walled"), "--listen", inside, "--advertise", outside, "--join", r.token("master")))
	wantText(t, output, fmt.Sprintf("other masters cannot reach this one at 127.0.0.1:%d", (&replica{address: outside}).port()+2))
	wantText(t, r.borgcfg("get", "masters"), "joining")
	r.borgcfg("user", "add", "ann")
}

func TestAFolderThatMustNotBeUsedSaysWhatToDo(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.borgcfg("backup", r.path("cell.backup"))
	restored := &replica{folder: "restored", address: r.address(masterPorts)}
	r.expect(0, r.Command("borgmaster", "restore", r.path("cell.backup"), "--dir", r.path(restored.folder), "--listen", restored.address))
	r.startReplica(restored)
	r.awaitOutput(r.Master, "it obeys a cell that was restored from this one")
	r.Master.Kill()
	wantText(t, r.expect(1, r.Command("borgmaster", "serve", "--dir", r.path("master"), "--join", r.through(restored).token("master"))), "join with an empty folder")

	r.check(os.WriteFile(r.path("master", "etcd", "member", "snap", "db"), bytes.Repeat([]byte("damage"), 1<<14), 0o600))
	wantText(t, r.expect(1, r.Command("borgmaster", "serve", "--dir", r.path("master"))), "its data is damaged")
}
