//go:build linux

package borglet

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

// listing gives a task a template of the indexes of ada's web.
func listing(o order, path, signal string) order {
	o.spec.Templates = append(o.spec.Templates, &cell.Template{
		Path: path, Signal: signal, Parts: []*cell.Template_Part{{List: &cell.Template_List{Job: "ada/web", Each: "{index}"}}, {Text: "\n"}},
	})
	return o
}

func (r *rig) tellHealthy(index uint32) {
	r.Send(&api.PollRequest{Addresses: []*cell.AddressChange{{Job: "ada/web", Healthy: []*cell.Endpoint{{Index: index}}}}})
}

func (r *rig) awaitNote(o order, text string) {
	r.t.Helper()
	r.Await(o.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, text) })
}

func TestATaskWaitsForItsListsAndRestartsWithoutThem(t *testing.T) {
	r := started(t)
	o := listing(r.service("cat list; "+gate("exit")+"; rm exit"), "list", "")
	r.place(o)
	r.awaitNote(o, "waiting for a master")
	r.tellHealthy(7)
	eventually(t, "the task has its list", func() bool { return r.stdout(o) == "7\n" })

	r.restart() // The new stream says nothing of addresses.
	r.open(o, "exit")
	eventually(t, "it has restarted with the same", func() bool {
		text, _ := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Restarts: 1})
		return text[api.LogData_STDOUT] == "7\n"
	})
}

func TestASignalWaitsUntilTheTaskHandlesIt(t *testing.T) {
	r := started(t)
	o := listing(r.service("cat list; "+gate("handle")+"; trap 'cat list' HUP; while :; do sleep 0.01; done"), "list", "HUP")
	witness := listing(r.service("trap 'echo told' HUP; echo up; while :; do sleep 0.01; done"), "list", "HUP")
	r.tellHealthy(1)
	r.launch(o)
	r.launch(witness)
	r.tellHealthy(2)
	eventually(t, "a task that began later has been told", func() bool { return r.stdout(witness) == "up\ntold\n" })
	r.open(o, "handle")
	eventually(t, "the task has been told", func() bool { return r.stdout(o) == "1\n12\n" })
}

func TestATemplateIsNeverWrittenOutsideItsTasksFolder(t *testing.T) {
	r, outside := started(t), t.TempDir()
	o := listing(r.service(fmt.Sprintf("rm -r conf; ln -s %q conf; echo linked; %s; rm conf; exec sleep 1000", outside, gate("mend"))), "conf/list", "")
	r.tellHealthy(1)
	r.launch(o)
	r.tellHealthy(2)
	r.awaitNote(o, `the template "conf/list" could not be written`)
	if entries, err := os.ReadDir(outside); err != nil || len(entries) > 0 {
		t.Errorf("outside are %v, %v", entries, err)
	}
	r.open(o, "mend")
	eventually(t, "the file is written again", func() bool {
		text, _ := os.ReadFile(r.workFile(o, "conf/list"))
		return string(text) == "12\n" && r.Latest(o.Id).Note == ""
	})
}

func TestAStopIsHeldBackForItsDelay(t *testing.T) {
	r := started(t)
	const delay = 300 * time.Millisecond
	brief, long := r.service(idle), r.service(idle)
	r.launch(brief)
	pid := r.launch(long)
	brief, long = brief.stopping(), long.stopping()
	brief.StopDelayMs, long.StopDelayMs = uint32(delay.Milliseconds()), uint32(time.Hour.Milliseconds())
	ordered := time.Now()
	r.place(brief, long)
	if wantExit(t, r.end(brief), cell.Exit_STOPPED, 143); time.Since(ordered) < delay {
		t.Errorf("it was stopped after %s", time.Since(ordered))
	}
	r.restart()
	r.run(r.batch("true"))
	if !running(pid) {
		t.Error("a restart of the borglet cut a delay short")
	}
}

// Programs that manage a host's network rename a new resolv.conf over the old, which drops every mount on it.
func TestTasksKeepTheirResolverWhenTheHostReplacesItsFile(t *testing.T) {
	needRoot(t, "to give tasks a resolv.conf")
	t.Parallel()
	etc := t.TempDir()
	check(t, os.Chmod(etc, 0o755))
	replace := func(domain string) {
		check(t, os.WriteFile(filepath.Join(etc, "new"), []byte("nameserver 127.0.0.1:1\nsearch "+domain+"\n"), 0o644))
		check(t, os.Rename(filepath.Join(etc, "new"), filepath.Join(etc, "resolv.conf")))
	}
	replace("first.test")
	r := newRig(t).startProcess(fmt.Sprintf(`exec unshare --mount /bin/sh -c 'mount --bind %q /etc && exec "$0"' "$0"`, etc))
	o := r.service("while :; do echo $(cat /etc/resolv.conf); sleep 0.02; done")
	r.launch(o)
	first, _, _ := strings.Cut(r.stdout(o), "\n")
	if !strings.HasPrefix(first, "nameserver 127.153.") || !strings.HasSuffix(first, " search first.test") {
		t.Fatalf("a task's resolv.conf is %q", first)
	}
	replace("second.test")
	second := strings.Replace(first, "first", "second", 1)
	eventually(t, "the task has the resolver and the new domain", func() bool { return strings.HasSuffix(r.stdout(o), second+"\n") })
	wantText(t, r.run(r.batch("echo $(cat /etc/resolv.conf)")), second+"\n")
}

func TestAMachineSaysThatItsResolverIsOff(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.config.ResolvConf = ResolverOff
	if r.start().Sync(); !slices.ContainsFunc(r.Info().Unenforced, func(note string) bool { return strings.Contains(note, "names do not resolve") }) {
		t.Errorf("it says %q", r.Info().Unenforced)
	}
	host, _ := os.ReadFile("/etc/resolv.conf") // There may be none.
	wantText(t, r.run(r.batch("cat /etc/resolv.conf 2>/dev/null; true")), string(host))
}
