//go:build linux

package e2e_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"borgcell/cell/client"
	"borgcell/cmd/internal/checkout"
	"borgcell/cmd/internal/testbed"
)

const (
	// patience bounds a whole test. It is there to end one that hangs, not to time any.
	patience = 4 * time.Minute
	// A master has four ports in a row, and a borglet this many for its tasks.
	masterPorts, taskPorts = 4, 10
)

var trackSources = sync.OnceValue(func() error { return checkout.Track(sourceRoot) })

// rig is a test's own folder, ports, home and cell. Its methods end the test if they fail.
type rig struct {
	*testbed.Cell
	t        testing.TB
	ctx      context.Context
	ports    *testbed.Ports
	borglets map[string]*testbed.Process
	jobFiles int
}

// newRig starts nothing.
func newRig(t testing.TB) *rig {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	r := &rig{Cell: &testbed.Cell{Bin: binDir()}, t: t, ctx: ctx, borglets: map[string]*testbed.Process{}}
	r.check(trackSources())
	var err error
	r.ports, err = testbed.ReservePorts()
	r.check(err)
	t.Cleanup(func() { r.check(r.ports.Release()) })
	r.Dir, err = os.MkdirTemp(scratch, "cell-")
	r.check(err)
	t.Cleanup(r.tearDown)

	r.check(os.Chmod(r.Dir, 0o755))
	for _, folder := range []string{"home", "tmp", "tools", "races"} {
		r.check(os.Mkdir(r.path(folder), 0o755))
	}
	for _, tool := range taskTools {
		r.check(os.Symlink(filepath.Join(r.Bin, tool), r.path("tools", tool)))
	}
	r.check(os.WriteFile(r.ledgerFile(), nil, 0o666))
	r.check(os.Chmod(r.ledgerFile(), 0o666))
	// Built from nothing, so that no test can find a cell of the person who runs it.
	r.Env = []string{
		"HOME=" + r.path("home"), "XDG_CONFIG_HOME=" + r.path("home", ".config"), "TMPDIR=" + r.path("tmp"),
		"PATH=" + strings.Join([]string{r.path("tools"), r.Bin, os.Getenv("PATH")}, ":"),
		"GORACE=atexit_sleep_ms=0 log_path=" + r.path("races", "race"),
	}
	return r
}

// newCell starts a master with no machines.
func newCell(t testing.TB) *rig {
	t.Helper()
	r := newRig(t)
	r.Env = append(r.Env, client.ConfigVariable+"="+r.AdminFile())
	r.check(r.Found(r.ctx, r.address(masterPorts)))
	return r
}

// newCellOfThree starts a master and the machines m1 and m2 in the zones a and b, which web.borg allows, and m3 in c.
func newCellOfThree(t testing.TB) *rig {
	t.Helper()
	r := newCell(t)
	for i, zone := range []string{"a", "b", "c"} {
		r.startBorglet(fmt.Sprint("m", i+1), "--attr", "zone="+zone)
	}
	return r
}

func (r *rig) tearDown() {
	if err := r.Close(); err != nil {
		r.t.Error(err)
	}
	// A keeper has no environment, so it reports races to its log.
	for _, pattern := range []string{r.path("races", "*"), r.path("*", "keeper", "keeper.log"), r.path("*", "borglet", "keeper", "keeper.log")} {
		paths, _ := filepath.Glob(pattern) // The patterns are well formed.
		for _, path := range paths {
			if text, err := os.ReadFile(path); err != nil || bytes.Contains(text, []byte("DATA RACE")) {
				r.t.Errorf("%s (%v):\n%s", path, err, text)
			}
		}
	}
	if r.t.Failed() {
		for _, process := range r.Processes() {
			output := process.Output()
			r.t.Logf("%s ended with:\n%s", process, output[max(0, len(output)-4000):])
		}
	}
	for _, folder := range r.secretFolders() {
		r.check(os.RemoveAll(folder))
	}
	r.check(os.RemoveAll(r.Dir))
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) path(names ...string) string { return filepath.Join(r.Dir, filepath.Join(names...)) }

func (r *rig) takePorts(count int) int {
	r.t.Helper()
	first, err := r.ports.Take(count)
	r.check(err)
	return first
}

// address returns the first of count addresses on which nothing listens.
func (r *rig) address(count int) string { return testbed.Loopback(r.takePorts(count)) }

func (r *rig) token(kind string) string {
	r.t.Helper()
	token, err := r.Token(r.ctx, kind)
	r.check(err)
	return token
}

// joinArgs returns the arguments for a new machine of 2 cores and 2GiB. Flags override them.
func (r *rig) joinArgs(name string, flags ...string) []string {
	first := r.takePorts(taskPorts)
	return slices.Concat([]string{
		"serve", "--dir", r.path(name), "--name", name, "--join", r.token("machine"), "--listen", r.address(1),
		"--task-ports", fmt.Sprintf("%d-%d", first, first+taskPorts-1), "--cpu", "2", "--ram", "2GiB",
	}, flags)
}

// startBorglet enrols a new machine, or restarts a known one with only its folder and the flags.
func (r *rig) startBorglet(name string, flags ...string) {
	r.t.Helper()
	args := append([]string{"serve", "--dir", r.path(name)}, flags...)
	if r.borglets[name] == nil {
		args = r.joinArgs(name, flags...)
	}
	var err error
	r.borglets[name], err = r.Start(r.ctx, "borglet", args...)
	r.check(err)
}

// restartMaster also renews Client, whose connection may be backing off or lead to an old address.
func (r *rig) restartMaster(flags ...string) {
	r.t.Helper()
	r.check(r.StartMaster(r.ctx, flags...))
	r.check(r.Connect())
}

func (r *rig) spawn(command *exec.Cmd) *testbed.Process {
	r.t.Helper()
	process, err := r.Spawn(command)
	r.check(err)
	return process
}

// expect runs a command that must exit with a code, and returns both of its outputs as one.
func (r *rig) expect(code int, command *exec.Cmd) string {
	r.t.Helper()
	process := r.spawn(command)
	r.expectExit(code, process)
	return process.Output()
}

func (r *rig) expectExit(code int, process *testbed.Process) {
	r.t.Helper()
	if got := process.ExitCode(r.ctx); got != code {
		r.t.Fatalf("%s exited with %d, want %d:\n%s", process, got, code, process.Output())
	}
}

func (r *rig) borgcfg(args ...string) string {
	r.t.Helper()
	return r.expect(0, r.Command("borgcfg", args...))
}

// jobFile writes a file that no other call writes, and returns its path.
func (r *rig) jobFile(format string, args ...any) string {
	r.t.Helper()
	r.jobFiles++
	path := r.path(fmt.Sprintf("jobs-%d.borg", r.jobFiles))
	r.check(os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o644))
	return path
}

// openGate lets on the tasks that run `gate NAME`.
func (r *rig) openGate(name string) {
	r.t.Helper()
	r.check(os.WriteFile(r.path("tools", "gate."+name), nil, 0o644))
}

func (r *rig) ledgerFile() string { return r.path("tools", "ledger") }

// ledger counts the lines that tasks have written with `record`.
func (r *rig) ledger() map[string]int {
	r.t.Helper()
	text, err := os.ReadFile(r.ledgerFile())
	r.check(err)
	counts := map[string]int{}
	for line := range strings.Lines(string(text)) {
		counts[strings.TrimSuffix(line, "\n")]++
	}
	return counts
}

// poll reports whether a condition came to hold before the test ran out of patience.
func (r *rig) poll(holds func() bool) bool {
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-r.ctx.Done():
			return false
		}
	}
	return true
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	if !r.poll(holds) {
		r.t.Fatalf("gave up waiting until %s", what)
	}
}

func (r *rig) awaitOutput(process *testbed.Process, text string) {
	r.t.Helper()
	r.await(fmt.Sprintf("%s says %q", process, text), func() bool { return strings.Contains(process.Output(), text) })
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
