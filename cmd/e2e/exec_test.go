//go:build linux

package e2e_test

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"borgcell/cell/api"
)

func TestExecWorksThroughAnyMasterAndOnATerminal(t *testing.T) {
	t.Parallel()
	r, masters := newReplicatedCell(t)
	r.awaitMasters(masters...)
	r.startBorglet("m1")
	r.borgcfg("up", r.jobFile(`service(name = "web", command = "gate never", health = command_check("true"))`))
	for _, m := range masters { // Only one of them polls the machine, and only one leads.
		r.await("exec works through "+m.folder, func() bool {
			stream, err := r.through(m).Client.Exec(r.ctx)
			r.check(err)
			r.check(stream.Send(&api.ExecRequest{Start: &api.ExecStart{Task: "web", Argv: []string{"sh", "-c", "exit 3"}}}))
			reply, err := stream.Recv()
			for err == nil && reply.End == nil {
				reply, err = stream.Recv()
			}
			return reply.GetEnd().GetCode() == 3
		})
	}
	if events := r.events("web"); countKind(events, "exec") < len(masters) {
		t.Errorf("the events are %v", events)
	}

	// start runs a shell command through borgcfg on a terminal of its own.
	start := func(shell string) (terminal *os.File, await func(string) string, borgcfg *os.Process) {
		command := r.Command("borgcfg", "exec", "web", "--", "sh", "-c", shell)
		terminal, err := pty.StartWithSize(command, &pty.Winsize{Rows: 11, Cols: 22})
		r.check(err)
		t.Cleanup(func() { terminal.Close() })
		lines := bufio.NewScanner(terminal)
		return terminal, func(text string) string {
			t.Helper()
			for lines.Scan() {
				if strings.Contains(lines.Text(), text) {
					return lines.Text()
				}
			}
			t.Fatalf("the terminal never showed %q", text)
			return ""
		}, command.Process
	}
	isRaw := func(terminal *os.File) bool {
		modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		r.check(err)
		return modes.Lflag&(unix.ICANON|unix.ISIG) == 0
	}
	terminal, await, borgcfg := start("stty size; gate never")
	await("11 22")
	if !isRaw(terminal) {
		t.Error("the terminal is not raw")
	}
	r.check(borgcfg.Signal(syscall.SIGTERM))
	if _, err := borgcfg.Wait(); err != nil || isRaw(terminal) {
		t.Errorf("the terminal is left raw (%v)", err)
	}

	terminal, await, borgcfg = start(`trap "stty size" WINCH; trap "exit 5" INT; echo ready; while :; do sleep 0.01; done`)
	await("ready")
	r.check(pty.Setsize(terminal, &pty.Winsize{Rows: 33, Cols: 44}))
	await("33 44")
	fmt.Fprint(terminal, "\x03")
	if state, err := borgcfg.Wait(); err != nil || state.ExitCode() != 5 {
		t.Errorf("after Ctrl-C it ended with %v, %v", state, err)
	}

	_, await, borgcfg = start(`trap "" HUP; echo $$ is my pid; gate never`)
	pid := strings.Fields(await("is my pid"))[0]
	r.check(borgcfg.Kill())
	_, err := borgcfg.Wait()
	r.check(err)
	r.await("the command has ended with its caller", func() bool {
		_, err := os.Stat("/proc/" + pid)
		return err != nil
	})
}
