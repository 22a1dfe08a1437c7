//go:build linux

package e2e_test

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// contentsOf returns each file's size and time of change.
func (r *rig) contentsOf(dir string) map[string]string {
	files := map[string]string{}
	r.check(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			files[strings.TrimPrefix(path, dir)] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	}))
	return files
}

func TestASurvivorsFolderBringsBackACellThatHasLostItsQuorum(t *testing.T) {
	t.Parallel()
	r, masters := newReplicatedCell(t)
	r.awaitMasters(masters...)
	r.startBorglet("m1")
	r.check(os.WriteFile(r.path("note.txt"), []byte("from the package\n"), 0o644))
	r.borgcfg("up", "--detach", r.jobFile(`
service(name = "web", replicas = 2, command = "exec sleep 3600")
batch(name = "reads", command = "cat note.txt", packages = ["note.txt"], constraints = ['machine.name == "m2"'])`))
	r.borgcfg("wait", "web")

	// A backup outlives the master that the credentials name first.
	masters[0].Kill()
	wantText(t, r.borgcfg("backup", r.path("cell.backup")), "1 package")
	survivor := masters[2]
	pids, history := r.through(survivor).pids(), r.through(survivor).events("")
	r.await("the survivor has the package", func() bool { return len(r.contentsOf(r.path(survivor.folder, "packages"))) > 1 })
	masters[1].Kill()
	wantText(t, r.expect(1, r.Command("borgmaster", "restore", r.path(survivor.folder), "--dir", r.path("early"))), "another borgmaster is running")
	survivor.Signal(syscall.SIGTERM)
	r.expectExit(0, survivor.Process)

	before := r.contentsOf(r.path(survivor.folder))
	wantText(t, r.restoreMaster(r.path(survivor.folder)), "2 jobs, 1 user, 1 machine and 1 package")
	if after := r.contentsOf(r.path(survivor.folder)); !maps.Equal(after, before) {
		t.Errorf("the survivor's folder had %v, and has %v", before, after)
	}
	if now := r.pids(); len(now) != 2 || !maps.Equal(now, pids) {
		t.Errorf("the tasks were %v, and are %v", pids, now)
	}
	r.wantHistoryToBegin(history)

	// It grows again, and the new master has it all.
	first, second := &replica{r.Master, "master", r.Admin.Masters[0]}, r.addReplica("fourth")
	r.awaitMasters(first, second)
	r.startBorglet("m2")
	r.awaitEnd("reads")
	wantText(t, r.logs("reads")[0], "from the package")
	r.through(second).wantHistoryToBegin(history)
}
