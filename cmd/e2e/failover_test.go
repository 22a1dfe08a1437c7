//go:build linux

package e2e_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/testbed"
)

func TestEveryMasterGivesTheSameCurrentAnswers(t *testing.T) {
	t.Parallel()
	r, all := newReplicatedCell(t)
	for i := range 4 {
		r.startBorglet(fmt.Sprint("m", i))
	}
	r.borgcfg("up", r.jobFile(`
service(name = "web", command = "echo up; gate never", replicas = 4, max_per_machine = 1)
service(name = "counter", command = "x", constraints = ["false"], replicas = 0)`))
	var clients []*rig
	for _, m := range all {
		clients = append(clients, r.through(m))
	}
	for count := range uint32(60) {
		_, err := clients[count%3].Client.Scale(r.ctx, &api.ScaleRequest{Job: "counter", Replicas: count + 1})
		r.check(err)
		if got := clients[count/3%3].jobs("counter")[0].Replicas; got != count+1 {
			t.Fatalf("after a write of %d, a read gave %d", count+1, got)
		}
	}
	for _, through := range clients {
		r.await("each task's log comes, whoever polls its machine", func() bool { return len(through.logs("web")) == 4 })
		r.await("and so does its usage", func() bool {
			stream, err := through.Client.ListUsage(r.ctx, &api.ListRequest{})
			usage, err := testbed.Collect(stream, err, (*api.UsagePage).GetTasks)
			r.check(err)
			return len(usage) == 4
		})
		if got := countKind(through.events("counter"), "scaled"); got != 60 {
			t.Errorf("a master's history has %d of the 60 writes", got)
		}
	}

	// Only a master may speak for somebody else.
	admin, err := r.Admin.Keyring()
	r.check(err)
	posing := metadata.NewOutgoingContext(r.ctx, metadata.MD{"borg-forwarded-for": {"user", "admin", admin.Self.KeyID, "127.0.0.1:1"}})
	viewer := r.addUser("vic", "viewer")
	for _, m := range all {
		_, err := api.NewMasterClient(r.dial(m.address, identity.MasterServerName, viewer)).Stop(posing, &api.StopRequest{Jobs: []string{"admin/web"}})
		if status.Code(err) != codes.PermissionDenied {
			t.Errorf("a viewer's write through %s gave %v", m.folder, err)
		}
	}
}

func TestOnlyMastersReachEtcdsPort(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	port := (&replica{address: r.Admin.Masters[0]}).port()
	members := func(config *tls.Config) error {
		_, _, err := r.get(&http.Transport{TLSClientConfig: config}, fmt.Sprintf("https://127.0.0.1:%d/members", port+2), "")
		return err
	}
	for who, credentials := range map[string]*identity.Credentials{
		"nobody": nil, "a user": r.Admin, "a machine": r.credentialsOf("m1"), "another cell's master": r.issue(r.foreignAuthority(), identity.Master, "borgmaster"),
	} {
		if members(r.showing(credentials, identity.MasterServerName)) == nil {
			t.Errorf("%s got in", who)
		}
	}
	own, err := tls.LoadX509KeyPair(r.path("master", "master.pem"), r.path("master", "master.pem"))
	r.check(err)
	config := r.showing(nil, identity.MasterServerName)
	config.GetClientCertificate, config.Certificates = nil, []tls.Certificate{own}
	r.check(members(config))
}

func TestLosingMastersMovesNoTask(t *testing.T) {
	t.Parallel()
	r, all := newReplicatedCell(t)
	for i := range 3 {
		r.startBorglet(fmt.Sprint("m", i))
	}
	// Were any machine taken for lost, however briefly, its tasks would move.
	r.borgcfg("up", r.jobFile(`
service(name = "web", command = "gate never", replicas = 3, lost_after = "1s")
service(name = "crashy", command = "record crashy; gate never", backoff = "10ms")`))
	pids, crashy := r.awaitRunning("web"), r.awaitRunning("crashy")[0]
	launch := 0
	runOnEveryMachine := func() {
		launch++
		r.borgcfg("up", r.jobFile(`batch(name = "probe%d", command = "true", replicas = 3, max_per_machine = 1, cpu = 1.5)`, launch))
	}

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		leader, _ := r.leaderOf(all)
		leader.Signal(signal)
		leader.ExitCode(r.ctx)
		if handedOver := strings.Contains(leader.Output(), "handing leadership over"); handedOver != (signal == syscall.SIGTERM) {
			t.Errorf("after %v the leader said:\n%s", signal, leader.Output())
		}
		runOnEveryMachine()
		r.startReplica(leader)
		r.awaitMasters(all...)
	}

	frozen, _ := r.leaderOf(all)
	frozen.Signal(syscall.SIGSTOP)
	runOnEveryMachine()
	frozen.Signal(syscall.SIGCONT)
	if jobs := r.through(frozen).jobs(fmt.Sprint("probe", launch)); jobs[0].State != "succeeded" {
		t.Errorf("the deposed leader shows %v", jobs)
	}

	all[0].Kill()
	all[1].Kill()
	wantText(t, r.expect(5, r.Command("borgcfg", "get", "jobs")), "no majority")
	all[2].Kill()
	r.check(syscall.Kill(int(crashy), syscall.SIGKILL))
	r.await("a task that crashed is restarted with no master", func() bool { return r.ledger()["crashy"] == 2 })
	for _, m := range all[:2] {
		m.Process = r.spawn(r.Command("borgmaster", "serve", "--dir", r.path(m.folder)))
	}
	r.retrying()
	runOnEveryMachine()
	if now := r.awaitRunning("web"); !slices.Equal(now, pids) || countKind(r.events(""), "unreachable") > 0 {
		t.Errorf("the pids went from %v to %v:\n%s", pids, now, r.borgcfg("get", "events"))
	}
}
