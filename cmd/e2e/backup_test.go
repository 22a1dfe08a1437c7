//go:build linux

package e2e_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/backup"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/testbed"
)

func (r *rig) unknown() []*api.UnknownStatus {
	r.t.Helper()
	stream, err := r.Client.ListUnknown(r.ctx, &api.ListRequest{})
	tasks, err := testbed.Collect(stream, err, (*api.UnknownPage).GetTasks)
	r.check(err)
	return tasks
}

// pids returns those of the running tasks, by name.
func (r *rig) pids() map[string]int32 {
	pids := map[string]int32{}
	for _, task := range r.tasks("") {
		if task.State == "running" {
			pids[task.Name] = task.Pid
		}
	}
	return pids
}

// restoreMaster moves the first master's folder to "old", restores the cell on a new address, and returns what restore said once the cell schedules again.
func (r *rig) restoreMaster(source string) string {
	r.t.Helper()
	r.check(os.Rename(r.path("master"), r.path("old")))
	said := r.expect(0, r.Command("borgmaster", "restore", source, "--dir", r.path("master"), "--listen", r.address(masterPorts)))
	r.restartMaster()
	r.await("scheduling resumes", func() bool { return countKind(r.events(""), "resumed") == 1 })
	return said
}

// listings returns what a restore must give back just as it was.
func (r *rig) listings() string {
	return r.borgcfg("get", "users") + r.borgcfg("get", "teams") + r.borgcfg("get", "quotas", "ann")
}

func TestABackupRestoredOntoNewAddressesGivesBackTheCellAndAdoptsItsTasks(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.startBorglet("m1")
	r.addUser("ann", "user")
	r.addUser("rex", "user")
	r.borgcfg("team", "set", "search")
	r.borgcfg("team", "add", "search", "ann")
	r.borgcfg("quota", "set", "ann", "--band", "batch", "--cpu", "1")
	r.check(os.WriteFile(r.path("note.txt"), []byte("from the package\n"), 0o644))
	r.borgcfg("up", "--detach", r.jobFile(`
service(name = "web", replicas = 2, command = "record web; exec sleep 3600", ports = ["http"])
batch(name = "done", command = "record done")
batch(name = "ends", command = "record ends; gate ends")
service(name = "waits", command = "record waits; exec sleep 3600", constraints = ['attrs.role == "waits"'], at_most_once = True)
batch(name = "reads", command = "cat note.txt", packages = ["note.txt"], constraints = ['attrs.role == "reads"'])`))
	r.borgcfg("wait", "web", "ends", "--for", "running")
	r.awaitEnd("done")
	listings, history := r.listings(), r.events("")
	r.expect(3, r.as("ann", "backup", r.path("stolen")))
	wantText(t, r.borgcfg("backup", r.path("cell.backup")), "1 package", "holds the cell's key")

	// All this is after the backup.
	r.borgcfg("user", "revoke", "rex")
	r.openGate("ends")
	r.awaitEnd("ends")
	r.borglets["m1"].Kill()
	r.startBorglet("m1", "--attr", "role=waits")
	r.startBorglet("m2")
	later := r.jobFile(`service(name = "later", command = "record later; exec sleep 3600", cpu = 1, constraints = ['machine.name == "m1"'])`)
	r.borgcfg("up", "--detach", later)
	r.borgcfg("up", "--detach", r.jobFile(`service(name = "far", command = "exec sleep 3600", constraints = ['machine.name == "m2"'])`))
	r.borgcfg("wait", "waits", "later", "far")
	pids := r.pids()

	r.Master.Kill()
	wantText(t, r.restoreMaster(r.path("cell.backup")), "5 jobs, 3 users, 1 machine and 1 package", "Revocations", "borgmaster serve --dir "+r.path("master"))
	known := maps.Clone(pids)
	maps.DeleteFunc(known, func(name string, _ int32) bool { return name == "admin/later/0" || name == "admin/far/0" })
	if now := r.pids(); len(now) != 3 || !maps.Equal(now, known) {
		t.Errorf("the tasks were %v, and are %v", pids, now)
	}
	r.wantHistoryToBegin(history)
	if done, ends := r.tasks("done")[0], r.tasks("ends")[0]; done.State != "succeeded" || done.Machine != "m1" || ends.State != "succeeded" {
		t.Errorf("the finished tasks are %v and %v", done, ends)
	}
	if now := r.listings(); now != listings {
		t.Errorf("the cell had\n%s\nand has\n%s", listings, now)
	}
	ann, err := identity.LoadCredentials(r.configOf("ann"))
	r.check(err)
	ann.Masters = r.Admin.Masters
	r.check(ann.Save(r.configOf("ann")))
	wantText(t, r.expect(0, r.as("ann", "get", "unknown")), fmt.Sprint(pids["admin/later/0"]), "the cell has no such job")
	wantText(t, r.borgcfg("get", "machines"), "1.3/2", "runs 1 unknown task")
	r.followAdvice("ann", "unknown_tasks")

	// The machine that the backup lacks joins again. It has never had the package, which only the backup held.
	r.borglets["m2"].Kill()
	r.startBorglet("m2", "--join", r.token("machine"), "--attr", "role=reads")
	r.awaitEnd("reads")
	wantText(t, r.logs("reads")[0], "from the package")
	if unknown := r.unknown(); len(unknown) != 2 || unknown[0].Pid != pids["admin/far/0"] || syscall.Kill(int(unknown[0].Pid), 0) != nil {
		t.Fatalf("the unknown tasks are %v", unknown)
	}

	// An old master that comes back is refused, and so can stop nothing.
	old, err := r.Start(r.ctx, "borgmaster", "serve", "--dir", r.path("old"))
	r.check(err)
	asOld := func(args ...string) string {
		r.check(os.Link(r.path("old", "admin.json"), r.configOf("old")))
		defer os.Remove(r.configOf("old"))
		return r.expect(0, r.as("old", args...))
	}
	asOld("down", "--detach", "web")
	r.await("the old master is refused", func() bool { return strings.Contains(asOld("get", "events"), api.Superseded) })
	old.Kill()

	r.borgcfg("up", "--detach", later)
	r.expect(3, r.as("ann", "unknown", "stop", "--all"))
	wantText(t, r.expect(1, r.Command("borgcfg", "unknown", "stop", "web")), "no unknown task goes by admin/web")
	wantText(t, r.borgcfg("unknown", "stop", "--all", "--machine", "m1"), "Stopping 0")
	wantText(t, r.borgcfg("unknown", "stop", "far"), "Stopping 1 unknown task")
	wantText(t, r.borgcfg("get", "events", "far", "--actor", "admin"), "told to stop")
	r.await("the unknown task has gone", func() bool { return len(r.unknown()) == 0 })
	if syscall.Kill(int(pids["admin/far/0"]), 0) == nil {
		t.Error("the task that was stopped still runs")
	}
	if delete(pids, "admin/far/0"); !maps.Equal(r.pids(), pids) {
		t.Errorf("the tasks were %v, and are %v", pids, r.pids())
	}
	if got := r.ledger(); !maps.Equal(got, map[string]int{"web": 2, "done": 1, "ends": 1, "waits": 1, "later": 1}) {
		t.Errorf("tasks were started this often: %v", got)
	}
}

func (r *rig) wantHistoryToBegin(history []*api.EventStatus) {
	r.t.Helper()
	now := r.events("")
	if !slices.EqualFunc(now[:min(len(history), len(now))], history, func(a, b *api.EventStatus) bool { return proto.Equal(a, b) }) {
		r.t.Errorf("the history was %v, and is %v", history, now)
	}
}

func TestAMasterBacksItselfUpAsItWasLastToldAndOnlyAfterAChange(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	r.Master.Kill()
	r.restartMaster("--backup-every", "5ms", "--backup-dir", r.path("safe"))
	r.awaitOutput(r.Master, "wrote a backup")
	r.Master.Kill()
	r.restartMaster()
	for i := range 3 {
		r.borgcfg("user", "add", fmt.Sprint("user", i))
		r.await("the change is backed up", func() bool {
			kept := r.backupsIn("safe")
			return len(kept) > 0 && len(kept[len(kept)-1].Cell.Users()) == i+2
		})
		r.borgcfg("status") // Turns pass, and nothing changes.
	}
	r.Master.Kill()
	var users []int
	for _, kept := range r.backupsIn("safe") {
		users = append(users, len(kept.Cell.Users()))
	}
	// One more is kept across midnight, or until the master has had time to remove it.
	if len(users) > 5 || !slices.Equal(users[max(len(users)-3, 0):], []int{2, 3, 4}) {
		t.Errorf("its backups have %v users", users)
	}
}

// backupsIn returns a master's own backups, oldest first.
func (r *rig) backupsIn(folder string) (backups []*backup.Backup) {
	r.t.Helper()
	paths, err := filepath.Glob(r.path(folder, "local-*.backup"))
	r.check(err)
	for _, path := range paths {
		if data, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
			read, err := backup.Read(bytes.NewReader(data), backup.Sink{})
			r.check(err)
			backups = append(backups, read)
		}
	}
	return backups
}
