//go:build linux

package borglet

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
)

const idle = "echo up; exec sleep 1000"

func TestExitsAreReportedAsAShellWould(t *testing.T) {
	r := started(t)
	for _, c := range []struct {
		shell  string
		code   int32
		reason string
	}{
		{"true", 0, "status 0"},
		{"exit 3", 3, "status 3"},
		{"kill -SEGV $$", 139, "SIGSEGV"},
		{"no-such-program", 127, "a command was not found"},
		{"/dev/null", 126, "could not be run"},
	} {
		o := r.batch(c.shell)
		r.place(o)
		wantExit(t, r.end(o), cell.Exit_EXITED, c.code, c.reason)
	}
}

func TestAProgramThatCannotStartIsNamed(t *testing.T) {
	r := started(t)
	for program, want := range map[string]struct {
		code   int32
		reason string
	}{
		"no-such-program": {127, "not found in PATH"},
		"./absent":        {127, "not found"},
		"good":            {127, `write "./good"`},
		"./plain":         {126, "not executable"},
		"./folder":        {126, "is a folder"},
		"./orphan":        {127, `interpreter "/no/such/python"`},
		"./windows":       {127, "CRLF"},
	} {
		o := r.batch("")
		o.spec.Argv = []string{program}
		o.spec.Files = map[string]string{
			"good": "#!/bin/sh\n", "plain": "data", "folder/file": "", "orphan": "#! /no/such/python -u\n", "windows": "#!/bin/sh\r\necho\r\n",
		}
		r.place(o)
		wantExit(t, r.end(o), cell.Exit_LAUNCH_FAILED, want.code, program, want.reason)
		wantText(t, r.stdout(o), "")
	}
}

func TestABatchTaskIsRetriedUntilItsRetriesAreSpent(t *testing.T) {
	r := started(t)
	o := r.batch("echo $BORG_ATTEMPT >>attempts; cat attempts; exit 1")
	o.spec.Retries, o.Past = 3, &cell.Past{Attempts: 4, RetriesSpent: 1}
	r.place(o)
	if last := r.AwaitPhase(o.Id, cell.Progress_ENDED); last.Restarts != 2 || last.QuickExits != 3 {
		t.Errorf("it ended as %v, want 2 restarts", last)
	}
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Restarts: 2})
	check(t, err)
	wantText(t, text[0], "5\n6\n7\n")
}

func TestAServiceRestartsEvenAfterSuccessAndKeepsFewOldLogs(t *testing.T) {
	r := started(t)
	o := r.service("echo $BORG_ATTEMPT; [ $BORG_ATTEMPT -lt 7 ] || exec sleep 1000")
	r.place(o)
	r.Await(o.Id, func(p *cell.Progress) bool { return p.Restarts == 6 && p.Phase == cell.Progress_RUNNING })
	reports := r.Reports(o.Id)
	for i := 1; i < len(reports); i++ {
		if reports[i].Compare(reports[i-1]) < 0 {
			t.Errorf("progress went back from %v to %v", reports[i-1], reports[i])
		}
	}
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Restarts: 3})
	check(t, err)
	wantText(t, text[0], "4\n")
	if _, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Restarts: 2}); status.Code(err) != codes.NotFound {
		t.Errorf("an old log gave %v", err)
	}
	if launches := numbered(r.borglet.folder.Placement(o.Id)); len(launches) != keptLaunches {
		t.Errorf("the launches %v are on disk", launches)
	}
}

func TestBackoffDoublesUpToACap(t *testing.T) {
	for _, c := range []struct {
		base       time.Duration
		quickExits uint32
		want       time.Duration
	}{
		{time.Second, 0, time.Second},
		{time.Second, 1, time.Second},
		{time.Second, 4, 8 * time.Second},
		{time.Second, 4_000_000_000, time.Minute},
		{time.Hour, 9, time.Hour},
		{0, 100, time.Minute},
	} {
		if got := backoff(&cell.JobSpec{Backoff: durationpb.New(c.base)}, c.quickExits); got != c.want {
			t.Errorf("%v after %d quick exits is %v, want %v", c.base, c.quickExits, got, c.want)
		}
	}
}

func TestAStopEndsABackoff(t *testing.T) {
	r := started(t)
	o := r.service("exit 1")
	o.spec.Backoff = durationpb.New(time.Hour)
	r.place(o)
	wantExit(t, r.AwaitPhase(o.Id, cell.Progress_BACKOFF).Exit, cell.Exit_EXITED, 1)
	r.restart()
	r.AwaitPhase(o.Id, cell.Progress_BACKOFF)
	r.place(o.stopping())
	wantExit(t, r.end(o), cell.Exit_STOPPED, noCode, "taken down")
}

func TestAStopIsSIGTERMAndThenSIGKILL(t *testing.T) {
	r := started(t)
	polite := r.service("trap 'echo bye; exit 0' TERM; echo up; " + gate("never"))
	stubborn := r.service("trap '' TERM; " + idle)
	stubborn.spec.Grace = durationpb.New(50 * time.Millisecond)
	r.launch(polite)
	r.launch(stubborn)
	r.place(polite.stopping(), stubborn.stopping())
	wantExit(t, r.end(polite), cell.Exit_STOPPED, 0)
	wantText(t, r.stdout(polite), "up\nbye\n")
	wantExit(t, r.end(stubborn), cell.Exit_STOPPED, 137, "grace")
}

func TestAServerKeepsItsGraceWhenItsShellDiesFirst(t *testing.T) {
	r := started(t)
	o := r.service(fmt.Sprintf(`sh -c "trap '%s; echo drained; exit' TERM; echo up; %s"; true`, gate("go"), gate("never")))
	shell := r.launch(o)
	r.place(o.stopping())
	awaitGone(t, shell)
	r.open(o, "go")
	wantExit(t, r.end(o), cell.Exit_STOPPED, 143)
	wantText(t, r.stdout(o), "up\ndrained\n")
}

func TestNothingOfASessionOutlivesItsMainProcess(t *testing.T) {
	r := started(t)
	// timeout moves to a process group of its own.
	output := r.run(r.batch(`sleep 1000 & echo $!; timeout 1000 sh -c 'echo $$; : >moved; exec sleep 1000' & ` + gate("moved")))
	pids := strings.Fields(output)
	for _, text := range pids {
		if pid, _ := strconv.Atoi(text); len(pids) != 2 || running(pid) {
			t.Errorf("process %d of %q is still there", pid, output)
		}
	}
}

// A traced process that has been killed stays until its tracer has looked, as one in uninterruptible sleep would.
func TestAProcessThatOutlastsSIGKILLKeepsItsRoomUntilItGoes(t *testing.T) {
	r := started(t)
	victim, heir := r.service(idle), r.batch("true")
	victim.spec.Grace = durationpb.New(0)
	victim.spec.Resources.CpuMillis = r.config.CPUMillis
	pid := r.launch(victim)

	runtime.LockOSThread() // The tracer is a thread.
	defer runtime.UnlockOSThread()
	check(t, unix.PtraceSeize(pid))
	r.place(heir, victim.stopping())
	r.Await(victim.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, "SIGKILL") })
	if p := r.Latest(heir.Id); p.Phase != cell.Progress_STARTING || !strings.Contains(p.Note, "waiting for stopping tasks") {
		t.Errorf("the next task is %v", p)
	}
	for status := unix.WaitStatus(0); !status.Signaled(); {
		_, err := unix.Wait4(pid, &status, unix.WALL, nil)
		check(t, err)
	}
	wantExit(t, r.end(victim), cell.Exit_STOPPED, 137)
	wantExit(t, r.end(heir), cell.Exit_EXITED, 0)
}

func TestWhatCanNeverFitIsRefused(t *testing.T) {
	r := started(t)
	first, second := r.service(idle), r.batch("true")
	first.spec.Resources.RamBytes = r.config.RAM
	r.launch(first)
	r.place(second)
	wantExit(t, r.end(second), cell.Exit_REFUSED, noCode, "ram 256MiB")
}

func listenAnywhere(t *testing.T) (net.Listener, uint32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener, uint32(listener.Addr().(*net.TCPAddr).Port)
}

func (o order) withPort(port uint32) order {
	o.spec.Ports, o.Ports = []*cell.Port{{Name: "web-ui"}}, []uint32{port}
	return o
}

func TestAPortThatAnotherProcessHoldsIsRefused(t *testing.T) {
	r := started(t)
	_, port := listenAnywhere(t)
	o := r.service(idle).withPort(port)
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_REFUSED, noCode, fmt.Sprint("port ", port))
}

func TestAPortPassesOnOnlyFromAStoppingTaskThatHasExited(t *testing.T) {
	r := started(t)
	const port = 19999 // Only probed, and below those that the kernel hands out.
	holder := r.service("trap '' TERM; echo up; " + gate("go")).withPort(port)
	rival, heir := r.batch("true").withPort(port), r.batch("true").withPort(port)
	r.launch(holder)
	r.place(rival)
	wantExit(t, r.end(rival), cell.Exit_REFUSED, noCode, "another task")
	r.place(heir, holder.stopping())
	r.Await(heir.Id, func(p *cell.Progress) bool { return strings.Contains(p.Note, "free port") })
	r.open(holder, "go")
	wantExit(t, r.end(heir), cell.Exit_EXITED, 0)
}

func TestTaskPortsAvoidTheEphemeralRange(t *testing.T) {
	for _, ephemeral := range []PortRange{{32768, 60999}, {49152, 65535}, {15000, 65000}, {1024, 60999}, ephemeralPorts()} {
		if got := portsOutside(ephemeral); got.High >= ephemeral.Low && got.Low <= ephemeral.High && ephemeral.High < 64536 || got.High-got.Low < 999 {
			t.Errorf("beside %v the tasks get %v", ephemeral, got)
		}
	}
}

func TestAFolderThatCannotBeMadeIsTheMachinesFault(t *testing.T) {
	r := started(t)
	check(t, os.RemoveAll(r.borglet.folder.Work))
	o := r.service(idle)
	r.place(o)
	wantExit(t, r.end(o), cell.Exit_MACHINE_FAULT, noCode, "folder")
}

func TestShutdownLeavesNothingAndRecordsTasksAsLost(t *testing.T) {
	r := started(t)
	polite, stubborn := r.batch(idle), r.service("trap '' TERM; "+idle)
	politePID, stubbornPID := r.launch(polite), r.launch(stubborn)
	ctx, hurry := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- r.borglet.Shutdown(ctx) }()
	awaitGone(t, politePID)
	if !running(stubbornPID) {
		t.Error("a task was killed within its grace")
	}
	hurry()
	check(t, <-done)
	if running(stubbornPID) || r.keeperPID() != 0 {
		t.Error("a process is left")
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil || strings.Contains(string(mounts), t.Name()) {
		t.Errorf("a mount is left: %s %v", mounts, err)
	}
	r.start()
	wantExit(t, r.end(polite), cell.Exit_LOST, 143, "shut down")
	wantExit(t, r.end(stubborn), cell.Exit_LOST, 137, "shut down")
}
