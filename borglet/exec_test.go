//go:build linux

package borglet

import (
	"context"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borglet/borglettest"
	"borgcell/cell"
	"borgcell/cell/api"
)

// visit is a test's end of a call to Exec.
type visit struct {
	t              testing.TB
	stream         api.Borglet_ExecClient
	hangUp         func()
	stdout, stderr strings.Builder
	end            *api.ExecEnd
	err            error
}

func (r *rig) exec(o order, terminal *api.TerminalSize, argv ...string) *visit {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), borglettest.Patience)
	r.t.Cleanup(cancel)
	stream, err := r.Client.Exec(ctx)
	check(r.t, err)
	v := &visit{t: r.t, stream: stream, hangUp: cancel}
	v.send(&api.ExecRequest{Start: &api.ExecStart{PlacementId: o.Id, Argv: argv, Terminal: terminal, TerminalType: "vt100"}})
	return v
}

func (r *rig) execShell(o order, shell string) *visit { return r.exec(o, nil, "sh", "-c", shell) }

func (v *visit) send(request *api.ExecRequest) {
	v.t.Helper()
	check(v.t, v.stream.Send(request))
}

func (v *visit) receive() bool {
	reply, err := v.stream.Recv()
	v.stdout.Write(reply.GetStdout())
	v.stderr.Write(reply.GetStderr())
	v.end, v.err = reply.GetEnd(), err
	return v.end == nil && err == nil
}

func (v *visit) await(text string) {
	v.t.Helper()
	for !strings.Contains(v.stdout.String(), text) {
		if !v.receive() {
			v.t.Fatalf("it ended with %v, %v before it said %q: %q %q", v.end, v.err, text, &v.stdout, &v.stderr)
		}
	}
}

// finish returns the standard output of a command that must exit with a code.
func (v *visit) finish(code int32) string {
	v.t.Helper()
	for v.receive() {
	}
	if v.end == nil || v.end.Code != code {
		v.t.Fatalf("it ended with %v, %v, want %d: %.200q %q", v.end, v.err, code, &v.stdout, &v.stderr)
	}
	return v.stdout.String()
}

func (v *visit) wantAborted(why string) {
	v.t.Helper()
	for v.receive() {
	}
	if status.Code(v.err) != codes.Aborted || !strings.Contains(v.err.Error(), why) {
		v.t.Errorf("it ended with %v, %v, want %q", v.end, v.err, why)
	}
}

func TestExecPassesOnInputOutputAndStatus(t *testing.T) {
	r := started(t)
	o := r.service(idle)
	r.launch(o)
	v, piece := r.execShell(o, "cat; echo oops >/dev/stderr; exit 7"), strings.Repeat("\x00\xff\r\n", 1<<16)
	go func() {
		for range 8 {
			_ = v.stream.Send(&api.ExecRequest{Stdin: []byte(piece)})
		}
		_ = v.stream.CloseSend()
	}()
	wantText(t, v.finish(7), strings.Repeat(piece, 8))
	wantText(t, v.stderr.String(), "oops\n")

	v = r.exec(o, nil, "no-such-program")
	v.finish(127)
	wantText(t, v.end.Reason, `the program "no-such-program" was not found in PATH`)

	v = r.execShell(o, `trap "exit 9" INT; echo ready; while :; do sleep 0.01; done`)
	v.await("ready")
	v.send(&api.ExecRequest{Interrupt: true})
	v.finish(9)
	wantText(t, r.stdout(o), "up\n")
	r.execShell(r.service(idle), "true").wantAborted("not running")
}

func TestExecOnATerminal(t *testing.T) {
	r := started(t)
	o := r.service(idle)
	r.launch(o)
	v := r.exec(o, &api.TerminalSize{Rows: 11, Columns: 22}, "sh", "-c",
		`trap "stty size" WINCH; trap "echo caught; exit 5" INT; echo $TERM $(stty size) >$(tty); echo again >/dev/tty; while :; do sleep 0.01; done`)
	v.await("vt100 11 22\r\nagain")
	v.send(&api.ExecRequest{Resize: &api.TerminalSize{Rows: 33, Columns: 44}})
	v.await("33 44")
	v.send(&api.ExecRequest{Stdin: []byte("\x03")})
	v.await("caught")
	v.finish(5)
}

func TestIsolationGivesExecTheTasksSurroundingsAndLimits(t *testing.T) {
	t.Parallel()
	r := confined(t).start()
	const describe = `id; pwd; umask; echo $KEY; cat /dev/shm/file /proc/self/oom_score_adj; readlink /proc/self/ns/ipc; grep NoNewPrivs /proc/self/status`
	o := r.service("echo shared >/dev/shm/file; { " + describe + "; } >seen; " + idle)
	o.spec.Env, o.spec.Resources.RamBytes = map[string]string{"KEY": "value"}, 32*cell.MiB
	r.launch(o)
	wantText(t, r.execShell(o, describe).finish(0), r.execShell(o, "cat seen").finish(0))

	r.execShell(o, "head -c 64000000 /dev/zero | tail -c 64000000 >/dev/null")
	wantExit(t, r.Await(o.Id, func(p *cell.Progress) bool { return p.Exit != nil }).Exit, cell.Exit_OVER_LIMIT, 137, "outgrew its own memory")
}

func TestIsolationEndsAllOfAnExecWhenAnythingThatItNeedsGoes(t *testing.T) {
	t.Parallel()
	r := confined(t).startProcess(plainly)
	o := r.service(idle)
	pid := r.launch(o)
	for _, upset := range []func(*visit){
		func(v *visit) { v.hangUp() },
		func(v *visit) {
			v.send(&api.ExecRequest{CloseStdin: true})
			v.finish(1)
		},
		func(*visit) { r.restart() },
		func(v *visit) {
			r.killKeeper()
			v.wantAborted("keeper was restarted")
			eventually(t, "exec works again", func() bool {
				probe := r.execShell(o, "true")
				return probe.receive()
			})
		},
		func(v *visit) {
			if !running(pid) {
				t.Fatal("the task has come to harm")
			}
			r.place(o.stopping())
			v.wantAborted("the task ended")
		},
	} {
		v := r.execShell(o, `trap "" TERM HUP; (setsid sleep 3600 & echo $!); echo $$ .; read line`)
		v.await(".")
		upset(v)
		awaitAllGone(t, strings.Fields(v.stdout.String())[:2]...)
	}
	if exit := r.end(o); strings.Contains(exit.Reason, "outlasted") {
		t.Errorf("the task ended with %v", exit)
	}
}

func TestChecksAndExecRunInAContainerAndSidecarsBesideIt(t *testing.T) {
	h := startedHarbour(t)
	o := h.service("cat /dev/shm/greeting; touch /only-here; exec sleep 1000").inImage(h.push(v1.Config{Env: []string{"FROM=image"}})).
		checked(quickCheck(`test -e /only-here -a "$FROM" = image && echo . >>/task/probes`)).
		with(&cell.Sidecar{
			Name: "ship", Stdin: cell.FromStdout, Ready: quickCheck("test -s /dev/shm/greeting"),
			Shell: "echo $$ >>pids; echo hello >/dev/shm/greeting; test -e /only-here || cat >>$HOME/shipped",
		})
	h.place(o)
	h.awaitHealth(o, cell.Healthy)
	h.awaitWords(o, "shipped", 1)
	wantText(t, h.execShell(o, "ls /only-here; pwd; kill -9 $(cat pids)").finish(0), "/only-here\n/task\n")
	h.awaitWords(o, "pids", 2)
	h.execShell(o, fmt.Sprintf("echo again >/proc/%d/fd/1", h.Latest(o.Id).Pid)).finish(0)
	wantText(t, strings.Join(h.awaitWords(o, "shipped", 2), " "), "hello again")
	h.killKeeper()
	h.awaitWords(o, "probes", len(h.words(o, "probes"))+2)
	h.place(o.stopping())
	h.end(o)
}
