//go:build linux

package e2e_test

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"borgcell/borgmaster/history"
	"borgcell/cell"
	"borgcell/cell/client"
	"borgcell/state/store"
)

// Each archive in testdata/stored holds a master's folder, a borglet's and a backup, as one format has them, with what
// the cell said of itself. Their keys guard nothing. An archive of a released format is never written again.
var writeStored = flag.Bool("write-stored", false, "write the archive of the present format in testdata/stored")

// Nothing that is checked has ended or can expire, so the date does not matter.
const storedJobs = `
batch(name = "writes", command = "echo from the volume > data/note", volumes = ["data"])
batch(name = "array", replicas = 2, retries = 9, backoff = "10ms", outputs = ["out"],
      command = "echo task $BORG_TASK_INDEX | tee out; [ $BORG_TASK_INDEX = 0 ] || gate array")
batch(name = "reads", command = "cat data/note note.txt secrets/key inputs/array/*/out", inputs = ["array"], packages = ["note.txt"], secrets = ["key"], volumes = ["data"])
batch(name = "leap", command = "true", cron = "0 0 29 2 *", constraints = ["false"])
service(name = "web", command = "exec sleep %d", ports = ["http"], labels = {"tier": "front"}, backoff = "10ms")`

var storedQuestions = [][]string{
	{"get", "jobs", "--where", `name in ["admin/array", "admin/reads", "admin/leap", "admin/web"]`, "--columns", "name,kind,version,replicas,priority,labels,submitted,tasks.succeeded"},
	{"get", "versions", "web", "--columns", "version,submitted_by"},
	{"get", "users", "--columns", "name,role,state,teams"},
	{"get", "teams", "--columns", "name,members,weight"},
	{"get", "quotas", "search", "--columns", "band,state,granted.cpu"},
	{"get", "secrets", "--columns", "name"},
	{"get", "volumes", "--columns", "name,machine"},
	{"get", "machines", "--columns", "name,attrs"},
}

func (r *rig) storedAnswers() (answers string) {
	for _, question := range storedQuestions {
		answers += r.borgcfg(slices.Concat(question, []string{"-o", "json"})...)
	}
	return answers
}

// storedEvents reads a stopped master's history, since a running one would soon forget what is old.
func (r *rig) storedEvents() (lines string) {
	r.t.Helper()
	events, err := history.Open(r.path("master", "history"))
	r.check(err)
	defer events.Close()
	r.check(events.Scan(r.ctx, history.Filter{}, nil, func(_ history.Place, event *cell.Event) bool {
		lines = fmt.Sprintln(event.AtMs, event.Kind, event.Job, event.Machine, event.Actor, event.Message) + lines
		return true
	}))
	return lines
}

func storedArchive(format string) string {
	return filepath.Join(sourceRoot, "cmd", "e2e", "testdata", "stored", "format-"+format+".tar.gz")
}

func (r *rig) writeStored() {
	r.startBorglet("m1", "--attr", "zone=a", "--keep-finished", "3650d")
	r.addUser("ann", "viewer")
	r.borgcfg("team", "add", "search", "ann")
	r.borgcfg("quota", "set", "search", "--band", "batch", "--cpu", "3")
	r.check(os.WriteFile(r.path("note.txt"), []byte("from the package\n"), 0o644))
	r.check(os.WriteFile(r.path("key"), []byte("from the secret\n"), 0o644))
	r.borgcfg("secret", "set", "key", "--file", r.path("key"))
	for _, seconds := range []int{3600, 3601} {
		r.borgcfg("up", "--detach", "--yes", r.jobFile(storedJobs, seconds))
		r.borgcfg("wait", "web", "writes")
	}
	r.await("half of the array is done", func() bool { tasks := r.jobs("array")[0].Tasks; return tasks.Succeeded == 1 && tasks.Running == 1 })
	r.check(os.WriteFile(r.path("answers"), []byte(r.storedAnswers()), 0o644))
	r.Master.Signal(syscall.SIGTERM)
	r.expectExit(0, r.Master)
	r.check(os.WriteFile(r.path("events"), []byte(r.storedEvents()), 0o644))
	r.restartMaster()
	r.borgcfg("backup", r.path("cell.backup"))
	r.check(r.Close()) // As by a power cut.
	r.expect(0, exec.Command("tar", "-C", r.Dir, "--numeric-owner", "--exclude=headroom", "--exclude=*.tmp", "--exclude=keeper.log",
		"-Sczf", storedArchive(fmt.Sprint(store.Format)), "master", "m1", "cell.backup", "answers", "events"))
}

func unpackStored(t *testing.T, archive string) *rig {
	r := newRig(t)
	r.Env = append(r.Env, client.ConfigVariable+"="+r.AdminFile())
	r.expect(0, exec.Command("tar", "-C", r.Dir, "--numeric-owner", "-xzf", archive))
	return r
}

func (r *rig) read(name string) string {
	r.t.Helper()
	text, err := os.ReadFile(r.path(name))
	r.check(err)
	return string(text)
}

func TestWhatEachFormatStoredOpensWhole(t *testing.T) {
	t.Parallel()
	if *writeStored {
		newCell(t).writeStored()
	}
	for format := 1; format <= store.Format; format++ {
		for _, source := range []string{"folder", "backup"} {
			t.Run(fmt.Sprint(source, " of format ", format), func(t *testing.T) {
				t.Parallel()
				r := unpackStored(t, storedArchive(fmt.Sprint(format)))
				address := r.address(masterPorts)
				if source == "backup" {
					r.check(os.RemoveAll(r.path("master")))
					r.expect(0, r.Command("borgmaster", "restore", r.path("cell.backup"), "--dir", r.path("master"), "--listen", address))
				}
				if events := r.storedEvents(); !strings.HasPrefix(events, r.read("events")) || !strings.Contains(events, "submitted admin/web") {
					t.Errorf("the history was\n%s\nand is\n%s", r.read("events"), events)
				}
				r.restartMaster("--listen", address)
				if answers := r.storedAnswers(); answers != r.read("answers") {
					t.Errorf("the cell said\n%s\nand says\n%s", r.read("answers"), answers)
				}
				r.openGate("array")
				r.startBorglet("m1")
				r.borgcfg("wait", "web", "reads")
				if got, want := r.logs("reads")[0], "from the volume\nfrom the package\nfrom the secret\ntask 0\ntask 1\n"; got != want {
					t.Errorf("a task read %q, want %q", got, want)
				}
			})
		}
	}
}

func TestAFolderOfANewerFormatIsRefusedAndLeftUntouched(t *testing.T) {
	t.Parallel()
	r := unpackStored(t, storedArchive("1"))
	r.check(os.WriteFile(r.path("master", "master.json"), []byte(`{"format": 99, "cell": {"is": "no longer a string"}}`), 0o600))
	r.check(os.WriteFile(r.path("m1", "borglet.format"), []byte("99\n"), 0o600))
	before := r.census("master", "m1")
	for _, command := range []*exec.Cmd{
		r.Command("borgmaster", "serve", "--dir", r.path("master"), "--listen", r.address(masterPorts)),
		r.Command("borgmaster", "restore", r.path("master"), "--dir", r.path("restored"), "--listen", r.address(masterPorts)),
		r.Command("borglet", "serve", "--dir", r.path("m1"), "--listen", r.address(1)),
	} {
		wantText(t, r.expect(1, command), "format 99", "newer")
	}
	if after := r.census("master", "m1"); !maps.Equal(before, after) {
		t.Errorf("the folders were\n%v\nand are\n%v", before, after)
	}
}

// census returns the size, mode and time of everything in some folders.
func (r *rig) census(folders ...string) map[string]string {
	r.t.Helper()
	found := map[string]string{}
	for _, folder := range folders {
		r.check(filepath.Walk(r.path(folder), func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				found[path] = fmt.Sprint(info.Size(), info.Mode(), info.ModTime())
			}
			return err
		}))
	}
	return found
}
