//go:build linux

package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/keeper"
	"borgcell/cell"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/exit"
)

var check = borglettest.Check

func TestMain(m *testing.M) {
	keeper.RunIfInvoked()
	if os.Args[0] == "borglet" {
		main()
	}
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	c := exec.CommandContext(t.Context(), "/proc/self/exe", args...)
	c.Args[0], c.Env = "borglet", []string{}
	return c
}

// describe runs a borglet until it has said what its machine is like.
func describe(t *testing.T, master *borglettest.Master, c *exec.Cmd) *cell.MachineInfo {
	t.Helper()
	stderr, err := c.StderrPipe()
	check(t, err)
	check(t, c.Start())
	lines := bufio.NewScanner(stderr)
	for !strings.Contains(lines.Text(), "borglet ready") {
		if last := lines.Text(); !lines.Scan() {
			t.Fatalf("it ended before it was ready: %s", last)
		}
	}
	borglettest.Eventually(t, "it has registered", func() bool {
		return strings.HasSuffix(lines.Text(), "name=m address="+master.Machine("m").Address)
	})
	info := master.Poll(t, "m", nil).Info()
	check(t, c.Process.Signal(syscall.SIGTERM))
	check(t, c.Wait())
	return info
}

func TestFlagsAreRememberedUntilGivenAgain(t *testing.T) {
	master, dir := borglettest.NewMaster(t), t.TempDir()
	tokenFile := filepath.Join(t.TempDir(), "token")
	check(t, os.WriteFile(tokenFile, []byte(master.Token.String()+"\r\n"), 0o600))
	describe(t, master, command(t, "serve", "--dir", dir, "--join", "@"+tokenFile, "--name", "m", "--listen", "127.0.0.1:0",
		"--cpu", "500m", "--ram", "3g", "--attr", "zone=a", "--attr", "list=x,y", "--keep-finished", "2d", "--task-ports", "100-200",
		"--pool", "research", "--gpu", "2", "--gpu-model", "T4"))

	info := describe(t, master, command(t, "serve", "--dir", dir))
	if info.Capacity.CpuMillis != 500 || info.Attrs["list"] != "x,y" || info.KeepFinishedMs != 2*cell.Day.Milliseconds() || info.PortLow != 100 {
		t.Errorf("with only --dir the machine is %v", info)
	}
	if info.Pool != "research" || info.Capacity.GpuMillis != 2*cell.WholeGPU || info.GpuModel != "T4" {
		t.Errorf("with only --dir the pool and GPUs are those of %v", info)
	}
	info = describe(t, master, command(t, "serve", "--dir", dir, "--cpu", "", "--pool", "", "--gpu", "0", "--attr", "zone=b"))
	if info.Capacity.CpuMillis < 1000 || info.Capacity.RamBytes != 3*cell.GiB || len(info.Attrs) != 1 || info.Attrs["zone"] != "b" {
		t.Errorf("with new flags the machine is %v", info)
	}
	if info.Pool != "" || info.Capacity.GpuMillis != 0 || info.GpuModel != "" {
		t.Errorf("with new flags the pool and GPUs are those of %v", info)
	}
	if flags, err := os.ReadFile(filepath.Join(dir, flagsFile)); err != nil || strings.Contains(string(flags), "borg1_") {
		t.Errorf("the remembered flags are %s, %v", flags, err)
	}
}

func TestTheTokenMayComeFromTheEnvironmentAndHaltNeedsNone(t *testing.T) {
	master, dir := borglettest.NewMaster(t), t.TempDir()
	c := command(t, "serve", "--dir", dir, "--name", "m", "--listen", "127.0.0.1:0")
	c.Env = []string{"BORG_JOIN=" + master.Token.String()}
	if info := describe(t, master, c); info.Os != "linux" {
		t.Errorf("the machine is %v", info)
	}
	c = command(t, "halt", "--dir", dir)
	c.Env = []string{"BORG_JOIN=@" + filepath.Join(dir, "a token that has been deleted")}
	if output, err := c.CombinedOutput(); err != nil {
		t.Errorf("halt: %v: %s", err, output)
	}
}

func TestFailuresHaveTheirExitStatus(t *testing.T) {
	master, down := borglettest.NewMaster(t), borglettest.NewMaster(t)
	down.Down.Store(true)
	serve := func(args ...string) []string {
		return append([]string{"serve", "--dir", t.TempDir(), "--listen", "127.0.0.1:0"}, args...)
	}
	for _, c := range []struct {
		args   []string
		status int
		phrase string
	}{
		{[]string{"serve"}, exit.Usage, "--dir is required"},
		{[]string{"sreve"}, exit.Usage, "unknown command"},
		{serve("--colour", "a"), exit.Usage, "unknown flag"},
		{serve("--pool", "Big Iron"), exit.Usage, `--pool: "Big Iron" is not a valid name`},
		{serve("--gpu", "0.5"), exit.Usage, "whole number"},
		{serve("--gpu", "65"), exit.Usage, "from 0 to 64"},
		{serve("--gpu-model", "a\nb"), exit.Usage, "plain text"},
		{serve(), exit.Usage, "needs a token"},
		{serve("--join", master.Token.String()[:40]), exit.Usage, "incomplete"},
		{serve("--cpu", "many", "--ram", "4"), exit.Usage, "4GiB"},
		{serve("--attr", "zone"), exit.Usage, "KEY=VALUE"},
		{serve("--task-ports", "9-1"), exit.Usage, "LOW-HIGH"},
		{serve("--cgroup", "tasks"), exit.Usage, "is not a cgroup"},
		{serve("--cgroup", "/no-such.slice"), exit.Failed, "there is no cgroup /no-such.slice"},
		{[]string{"halt", "--dir", t.TempDir()}, exit.Usage, "not the folder of a borglet"},
		{serve("--listen", "7710"), exit.Usage, "HOST:PORT"},
		{serve("--join", identity.NewToken(master.Authority, master.Token.Masters).String()), exit.Refused, "refuses"},
		{serve("--join", down.Token.String()), exit.Unreachable, "cannot reach"},
	} {
		run := command(t, c.args...)
		output, _ := run.CombinedOutput()
		if run.ProcessState.ExitCode() != c.status || !strings.Contains(string(output), c.phrase) {
			t.Errorf("%v: got %v and %q, want status %d and %q", c.args, run.ProcessState, output, c.status, c.phrase)
		}
	}
}
