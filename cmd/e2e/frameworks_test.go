//go:build linux

package e2e_test

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/testbed"
	"borgcell/schedulers/protocol"
)

// startScheduler runs an example with the credentials of a scheduler.
func (r *rig) startScheduler(name, program string, flags ...string) *testbed.Process {
	r.t.Helper()
	command := r.Command(program, flags...)
	command.Env = slices.Concat(command.Env, []string{client.ConfigVariable + "=" + r.configOf(name)})
	process := r.spawn(command)
	r.await(name+" is connected", func() bool { return strings.Contains(r.borgcfg("get", "schedulers", name), " connected ") })
	return process
}

func (r *rig) wantAllOn(job, machine string) {
	r.t.Helper()
	for _, task := range r.tasks(job) {
		if task.Machine != machine {
			r.t.Errorf("%s is on %q, want %s", task.Name, task.Machine, machine)
		}
	}
}

func TestTheExampleSchedulerAndFrameworkPlaceTheirJobsBesideTheBuiltInOnes(t *testing.T) {
	t.Parallel()
	source, err := os.ReadFile(example("scheduler/main.go"))
	if lines := bytes.Count(source, []byte("\n")); err != nil || lines >= 150 {
		t.Errorf("the example scheduler has %d lines (%v), want under 150", lines, err)
	}
	r := newCell(t)
	r.startBorglet("m1", "--attr", "zone=a", "--attr", "price=3")
	r.startBorglet("m2", "--attr", "zone=b", "--attr", "price=1")
	r.startBorglet("m3", "--attr", "zone=c", "--attr", "price=2")
	r.borgcfg("up", "--detach", example("scheduled.borg"))
	wantText(t, r.borgcfg("why", "cheap"), "waiting for the scheduler thrifty", "the cell has no scheduler of that name")
	r.addUser("thrifty", "scheduler")
	r.addUser("picky", "scheduler")
	r.borgcfg("up", example("hello.borg"))
	wantText(t, r.borgcfg("why", "cheap"), "4 tasks of admin/cheap are pending", "Its scheduler, thrifty, is not connected.")

	scheduler, framework := r.startScheduler("thrifty", "scheduler", "-reckless"), r.startScheduler("picky", "framework", "-zone", "c")
	r.borgcfg("wait", "cheap", "near")
	r.wantAllOn("cheap", "m2")
	r.wantAllOn("near", "m3")
	wantText(t, framework.Output(), "declining cpu 0.4, ram 1GiB on m1", "accepting cpu 0.4, ram 1GiB on m3")

	// It evicts where it may, and then finds no more room.
	r.borgcfg("up", "--detach", r.jobFile(`batch(name = "filler", replicas = 6, cpu = 1, command = "gate never", priority = "best_effort")`))
	r.borgcfg("wait", "filler", "--for", "running")
	r.borgcfg("quota", "set", "admin", "--band", "batch", "--cpu", "8")
	r.borgcfg("up", "--detach", r.jobFile(`batch(name = "wide", replicas = 4, cpu = 2, command = "gate never", scheduler = "thrifty")`))
	r.awaitOutput(scheduler, "(cpu): m1 has less than 2 cpu free")
	r.awaitOutput(scheduler, "(quota): admin/wide was admitted against the quota of admin with 4 tasks, and has no task 4")
	r.expect(3, r.Command("borgcfg", "scale", "wide", "5"))
	r.await("three of its tasks run", func() bool { return r.jobs("wide")[0].Tasks.Running == 3 })
	if evicted := countKind(r.events("filler"), "evicted"); evicted != 6 {
		t.Errorf("%d tasks were evicted, want 6", evicted)
	}
	wantText(t, r.borgcfg("why", "wide"), "1 task of admin/wide is pending", "Its scheduler, thrifty, is connected", "The cell has refused")

	r.borgcfg("user", "revoke", "thrifty")
	r.expectExit(1, scheduler)
	wantText(t, scheduler.Output(), "no longer accepts these credentials")
}

func TestOnlyASchedulerFollowsTheCellAndItSeesNothingThatTasksRun(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	r := newCell(t)
	thrifty, ann := r.addUser("thrifty", "scheduler"), r.addUser("ann", "user")
	submit := func(name string) {
		r.borgcfg("up", "--detach", r.jobFile(`batch(name = %q, command = "echo %s", env = {"KEY": %[2]q}, files = {"key": %[2]q}, scheduler = "thrifty")`, name, secret))
	}
	submit("before")
	for _, method := range methodsByService()[protocol.Scheduling_ServiceDesc.ServiceName] {
		for credentials, name := range map[*identity.Credentials]string{ann: "ann", thrifty: "picky"} {
			// All three requests have the name in the same field.
			if _, err := firstReply(r.ctx, r.dialMaster(credentials), method, &protocol.FollowRequest{Scheduler: name}); status.Code(err) != codes.PermissionDenied {
				t.Errorf("%s as %s: %v", method, name, err)
			}
		}
	}
	r.expect(3, r.as("thrifty", "logs", "admin/before"))

	feed, err := protocol.NewSchedulingClient(r.dialMaster(thrifty)).Follow(r.ctx, &protocol.FollowRequest{})
	r.check(err)
	readUntil := func(job string) {
		for seen := false; !seen; {
			update, err := feed.Recv()
			r.check(err)
			data, err := proto.Marshal(update)
			r.check(err)
			if seen = bytes.Contains(data, []byte(job)); bytes.Contains(data, []byte(secret)) {
				t.Fatalf("the feed has the secret: %v", update)
			}
		}
	}
	readUntil("admin/before")
	submit("later")
	readUntil("admin/later")
}

func TestOutsideSchedulersWorkThroughAFollowerAndCarryOnAcrossAFailover(t *testing.T) {
	t.Parallel()
	r, masters := newReplicatedCell(t)
	r.awaitMasters(masters...)
	r.startBorglet("m1")
	leader, followers := r.leaderOf(masters)
	for name, program := range map[string]string{"thrifty": "scheduler", "picky": "framework"} {
		credentials := r.addUser(name, "scheduler")
		credentials.Masters = []string{followers[0].address}
		r.check(credentials.Save(r.configOf(name)))
		r.startScheduler(name, program)
	}
	r.borgcfg("up", example("scheduled.borg"))
	leader.Kill()
	r.borgcfg("down", "cheap", "near")
	r.borgcfg("up", example("scheduled.borg"))
	if version := r.retrying().jobs("cheap")[0].Version; version != 2 {
		t.Errorf("the job is at version %d, and should have run a second time", version)
	}
}

func TestAJobMasterThatIsKilledCarriesOnWithTheSameWorkers(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.borgcfg("up", "--detach", example("jobmaster.borg"))
	awaitLog := func(text string) {
		r.await("the foreman says "+text, func() bool {
			return r.jobs("foreman")[0].Tasks.Running > 0 && strings.Contains(r.logs("foreman")[0], text)
		})
	}
	const kept = " admin/workers/0 admin/workers/2 admin/workers/3\n"
	awaitLog("kept:" + kept)
	r.await("the removed worker has gone", func() bool { return r.jobs("workers")[0].Tasks.Stopping == 0 })
	workers := r.awaitRunning("workers")

	r.check(syscall.Kill(int(r.awaitRunning("foreman")[0]), syscall.SIGKILL))
	awaitLog("found:" + kept)
	if now := r.awaitRunning("workers"); len(now) != 3 || !slices.Equal(now, workers) {
		t.Errorf("the workers were the processes %v, and are %v", workers, now)
	}
	if changedBy := r.jobs("workers")[0].ChangedBy; !strings.HasPrefix(changedBy, "admin/foreman/0@") {
		t.Errorf("the workers were changed by %q, want the foreman", changedBy)
	}
}

func TestATasksCredentialsServeItsOwnerAloneAreKeptCurrentAndEndWithIt(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.addUser("ann", "user")
	r.borgcfg("up", "--detach", r.jobFile(`
batch(name = "holder", command = "echo $BORG_CONFIG; gate done", credentials = True)
batch(name = "theirs", owner = "ann", command = "true", priority = "best_effort", pool = "none")`))
	r.borgcfg("wait", "holder", "--for", "running")
	var path string
	r.await("the task says where its credentials are", func() bool {
		path = strings.TrimSpace(r.logs("holder")[0])
		return path != ""
	})
	credentials, err := identity.LoadCredentials(path)
	r.check(err)
	r.check(credentials.Save(r.configOf("task")))

	// Its owner is an admin, and it is not.
	r.expect(0, r.as("task", "run", "--", "true"))
	wantText(t, r.expect(3, r.as("task", "down", "ann/theirs")), "may act only for its owner, admin")
	wantText(t, r.expect(3, r.as("task", "user", "add", "eve")), "only an admin may do that")
	_, err = protocol.NewSchedulingClient(r.dialMaster(credentials)).Claim(r.ctx, &protocol.ClaimRequest{Scheduler: "thrifty"})
	if status.Code(err) != codes.PermissionDenied {
		t.Errorf("a task made a claim, and got %v", err)
	}
	r.startBorglet("m2")
	keyring, err := credentials.Keyring()
	r.check(err)
	_, placement, _ := identity.ParseTaskName(keyring.Self.Name)
	_, err = api.NewEnrolmentClient(r.dialMaster(r.credentialsOf("m2"))).CertifyTask(r.ctx,
		&api.CertifyTaskRequest{PlacementId: placement, PublicKey: keyring.Certificate().RawSubjectPublicKeyInfo})
	if status.Code(err) != codes.PermissionDenied {
		t.Errorf("another machine asked for the task's credentials, and got %v", err)
	}

	// A borglet looks at them when it starts, as it does every minute.
	r.borglets["m1"].Kill()
	stale := *credentials
	stale.Masters = []string{r.address(1)}
	r.check(os.Chmod(path, 0o600))
	r.check(os.WriteFile(path, stale.JSON(), 0o600))
	r.startBorglet("m1")
	r.await("the credentials are renewed", func() bool {
		renewed, err := identity.LoadCredentials(path)
		return err == nil && renewed.Certificate != credentials.Certificate && slices.Equal(renewed.Masters, credentials.Masters)
	})

	open := r.spawn(r.as("task", "wait", "ann/theirs"))
	r.awaitOutput(open, "pending")
	r.openGate("done")
	r.expectExit(3, open)
	wantText(t, r.expect(3, r.as("task", "get", "jobs")), "no longer accepts these credentials")
	r.await("the file has gone", func() bool {
		_, err := os.Stat(path)
		return os.IsNotExist(err)
	})
}
