//go:build linux

package borglet

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borglet/logs"
	"borgcell/cell"
	"borgcell/cell/api"
)

// with adds sidecars, whose grace is an hour unless they have one.
func (o order) with(sidecars ...*cell.Sidecar) order {
	for _, s := range sidecars {
		if s.Grace == nil {
			s.Grace = durationpb.New(time.Hour)
		}
	}
	o.spec.Sidecars = (&cell.JobSpec{Sidecars: sidecars}).WithDefaults("").Sidecars
	return o
}

func (r *rig) sidecarLog(o order, name string, follow bool) string {
	r.t.Helper()
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Sidecar: name, Follow: follow})
	check(r.t, err)
	return text[api.LogData_STDOUT] + text[api.LogData_STDERR]
}

// narrated is a shell command that notes its start and its SIGTERM.
func narrated(name string) string {
	return fmt.Sprintf(`trap "echo %[1]s-stops >>story; exit" TERM; echo %[1]s-starts >>story; echo %[1]s; while :; do sleep 0.01; done 2>/dev/null`, name)
}

func TestASidecarStartsBeforeItsTaskAndStopsAfterIt(t *testing.T) {
	r := started(t)
	o := r.service(narrated("task")).with(&cell.Sidecar{Name: "proxy", Shell: gate("go") + "; " + narrated("proxy"), Ready: quickCheck("test -s story")})
	r.place(o)
	r.Await(o.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, `waiting for the sidecar "proxy"`) })
	r.restart()
	r.open(o, "go")
	r.awaitWords(o, "story", 2)
	r.place(o.stopping())
	wantText(t, r.sidecarLog(o, "proxy", true), "proxy\n")
	wantExit(t, r.end(o), cell.Exit_STOPPED, 143)
	wantText(t, strings.Join(r.words(o, "story"), " "), "proxy-starts task-starts task-stops proxy-stops")
	wantText(t, r.stdout(o), "task\n")
}

func TestASidecarNeitherKeepsABatchTaskAliveNorChangesItsResult(t *testing.T) {
	r := started(t)
	o := r.batch(gate("deaf")+"; echo done").with(
		&cell.Sidecar{Name: "deaf", Shell: `trap "" TERM; echo $$ >pid; touch deaf; exec sleep 3600`, Grace: durationpb.New(50 * time.Millisecond)},
		&cell.Sidecar{Name: "unread", Shell: "exec sleep 3600", Stdin: cell.FromBoth, Grace: durationpb.New(50 * time.Millisecond)},
		&cell.Sidecar{Name: "broken", Shell: "exit 1"})
	wantText(t, r.run(o), "done\n")
	awaitReaped(t, r.awaitWords(o, "pid", 1)...)
}

func TestATaskWhoseSidecarCannotStartNeverRuns(t *testing.T) {
	r := started(t)
	never := quickCheck("false")
	missing := r.batch("touch ran").with(&cell.Sidecar{Name: "first", Shell: idle}, &cell.Sidecar{Name: "second", Argv: []string{"no-such-program"}})
	stopped := r.batch("touch ran").with(&cell.Sidecar{Name: "slow", Shell: idle, Ready: never})
	never.StartWithin = durationpb.New(50 * time.Millisecond)
	unready := r.batch("touch ran").with(&cell.Sidecar{Name: "slow", Shell: idle, Ready: never})
	r.place(missing, unready, stopped)
	wantExit(t, r.end(missing), cell.Exit_LAUNCH_FAILED, 127, `the sidecar "second": the program "no-such-program" was not found`)
	wantExit(t, r.end(unready), cell.Exit_LAUNCH_FAILED, noCode, `the sidecar "slow" was not ready within 50ms: its command exited with status 1`)
	r.Await(stopped.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, "waiting for the sidecar") })
	r.place(stopped.stopping())
	wantExit(t, r.end(stopped), cell.Exit_STOPPED, noCode)
	if slices.ContainsFunc([]order{missing, unready, stopped}, func(o order) bool { return exists(r.workFile(o, "ran")) }) {
		t.Error("one of them ran")
	}
}

func TestATaskIsOutOfServiceWhileOnlyItsSidecarsAreLeft(t *testing.T) {
	r := started(t)
	o := r.service("echo up; " + gate("end")).with(&cell.Sidecar{Name: "slow", Shell: "cat; " + gate("shipped"), Stdin: cell.FromStdout})
	r.launch(o)
	r.open(o, "end")
	r.Await(o.Id, func(p *cell.Progress) bool { return p.Phase == cell.Progress_RUNNING && p.Unready })
	r.restart()
	r.place(o.stopping())
	r.open(o, "shipped")
	r.end(o)
	wantText(t, r.sidecarLog(o, "slow", false), "up\n")
}

// It is not parallel, since it copies a binary.
func TestASidecarStaysRunningAndFedThroughEveryRestart(t *testing.T) {
	r := confined(t).startProcess(plainly)
	o := r.batch(`echo up; for n in 1 2 3 4 5; do ` + gate("step$n") + `; echo line$n; done; cat /dev/shm/key`).with(&cell.Sidecar{
		Name: "ship", Stdin: cell.FromStdout, Env: map[string]string{"OWN": "own"},
		Shell: `echo $$ >>pids; echo $KEY-$OWN >/dev/shm/key; echo began; while read line; do echo $line >>shipped; done; ` + gate("step5"),
	})
	o.spec.Env = map[string]string{"KEY": "value"}
	pid := r.launch(o)
	killSidecar := func(runs int) {
		r.execShell(o, "rm /dev/shm/key; kill -9 "+r.awaitWords(o, "pids", runs)[runs-1]).finish(0)
		r.awaitWords(o, "pids", runs+1)
	}
	for step, upset := range []func(){
		func() {
			killSidecar(1)
			wantText(t, r.Await(o.Id, func(p *cell.Progress) bool { return p.SidecarExits == 1 }).LastSidecarExit, `the sidecar "ship": killed by SIGKILL`)
		},
		r.restart,
		func() { r.upgradeTo(r.secondBinary()) },
		func() {
			if pids := r.words(o, "pids"); len(pids) != 2 {
				t.Errorf("the sidecar has had the pids %v", pids)
			}
			r.killKeeper()
			eventually(t, "exec works again", func() bool { return r.execShell(o, "true").receive() })
			killSidecar(2)
		},
		r.down,
	} {
		r.awaitWords(o, "shipped", step+1)
		if upset(); !running(pid) {
			t.Fatalf("step %d ended the task", step+1)
		}
		r.open(o, fmt.Sprint("step", step+1))
	}
	awaitAllGone(t, r.words(o, "pids")...)
	// The keeper may have been killed between feeding that line and noting it.
	wantText(t, strings.Replace(strings.Join(r.words(o, "shipped"), " "), "line3 line3", "line3", 1), "up line1 line2 line3 line4 line5 value-own")
	r.start()
	r.end(o)
	wantText(t, r.sidecarLog(o, "ship", false), "began\nbegan\nbegan\n")
}

func TestIsolationHoldsASidecarToItsTasksLimits(t *testing.T) {
	t.Parallel()
	r := confined(t).start()
	o := r.batch(idle).with(&cell.Sidecar{Name: "hog", Shell: gate("go") + "; head -c 64000000 /dev/zero | tail -c 64000000"})
	o.spec.Resources.RamBytes = 32 * cell.MiB
	r.launch(o)
	r.open(o, "go")
	wantExit(t, r.end(o), cell.Exit_OVER_LIMIT, 137, "outgrew its own memory")
}

func TestASidecarReadsAllItsTasksOutputAcrossRotation(t *testing.T) {
	r := started(t)
	const lines = 2_000_000 // More than a segment.
	o := r.batch(fmt.Sprintf("seq %d; printf last", lines)).with(&cell.Sidecar{Name: "ship", Shell: "cat >shipped", Stdin: cell.FromStdout})
	written := r.run(o)
	shipped, err := os.ReadFile(r.workFile(o, "shipped"))
	check(t, err)
	if wantText(t, string(shipped), written); int64(len(written)) < logs.SegmentSize || !strings.HasSuffix(written, fmt.Sprint(lines, "\nlast")) {
		t.Errorf("the task wrote %d bytes", len(written))
	}
}

func TestASidecarGetsBothStreamsInWholeLinesEvenIfItKeepsDying(t *testing.T) {
	r := started(t)
	o := r.batch("printf 'one '; echo error >&2; " + gate("shipped") + "; echo two; echo three; printf unfinished").with(
		&cell.Sidecar{Name: "ship", Shell: `read line && echo "[$line]" >>shipped`, Stdin: cell.FromBoth})
	r.run(o)
	wantText(t, strings.Join(r.words(o, "shipped"), " "), "[error] [one two] [three] [unfinished]")
}

func TestASidecarThatFallsBehindNeverHoldsUpItsTaskAndIsTold(t *testing.T) {
	r := started(t)
	o := r.batch(fmt.Sprintf("head -c %d /dev/zero; echo last; touch written", (logs.MaxSegments+2)*logs.SegmentSize)).with(
		&cell.Sidecar{Name: "ship", Shell: gate("written") + "; tail -c 5", Stdin: cell.FromStdout})
	r.place(o)
	r.end(o)
	if log := r.sidecarLog(o, "ship", false); !strings.HasPrefix(log, "last\n") || !strings.Contains(log, "has fallen behind its task") {
		t.Errorf("its log is %q", log)
	}
}
