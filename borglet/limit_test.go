//go:build linux

package borglet

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
)

func (o order) withLimit(limit, grace time.Duration) order {
	o.spec.TimeLimit, o.spec.Grace = durationpb.New(limit), durationpb.New(grace)
	return o
}

// overdue leaves the borglet and keeper down, and a running task that they will find started long ago.
func (r *rig) overdue(o order) {
	r.t.Helper()
	r.launch(o)
	r.down()
	r.killKeeper()
	r.editRecord(o, `"started_ms":\d+`, `"started_ms":1`)
}

func TestEachAttemptGetsItsTimeLimitAndSpendsARetry(t *testing.T) {
	r := started(t)
	o := r.batch(idle).withLimit(100*time.Millisecond, time.Hour)
	o.spec.Retries = 1
	r.place(o)
	p := r.AwaitPhase(o.Id, cell.Progress_ENDED)
	wantExit(t, p.Exit, cell.Exit_TIMED_OUT, 143, "time_limit of 100ms")
	if p.Restarts != 1 || p.Exit.AtMs-p.StartedMs < 100 {
		t.Errorf("it ended as %v", p)
	}
	r.run(r.batch("true").withLimit(time.Hour, time.Hour))
}

func TestATimeLimitHoldsWhileTheBorgletIsDown(t *testing.T) {
	r := started(t)
	o := r.batch(idle).withLimit(2*time.Second, time.Hour)
	pid := r.launch(o)
	r.down()
	awaitGone(t, pid)
	r.start()
	wantExit(t, r.end(o), cell.Exit_TIMED_OUT, 143)
}

func TestATaskThatExitsWellAtItsLimitHasStillFailed(t *testing.T) {
	r := started(t)
	o := r.batch("trap 'echo saved; exit 0' TERM; echo up; "+gate("never")).withLimit(time.Hour, time.Hour)
	r.overdue(o)
	r.start()
	if exit := r.end(o); exit.Cause != cell.Exit_TIMED_OUT || exit.GetCode() != 0 {
		t.Errorf("it ended with %v", exit)
	}
	wantText(t, r.stdout(o), "up\nsaved\n")
}

func TestTheGraceAfterALimitEndsUnderAnotherKeeper(t *testing.T) {
	r := started(t)
	o := r.batch("trap 'echo warned' TERM; echo up; "+gate("never")).withLimit(time.Hour, time.Hour)
	r.overdue(o)
	r.start()
	eventually(t, "it has had its SIGTERM", func() bool { return r.stdout(o) == "up\nwarned\n" })
	r.down()
	r.killKeeper()
	r.editRecord(o, `"timed_out_ms":\d+`, `"timed_out_ms":1`)
	r.start()
	if exit := r.end(o); exit.Cause != cell.Exit_TIMED_OUT || exit.Reason != "reached its time_limit of 1h"+killedSuffix {
		t.Errorf("it ended with %v", exit)
	}
}

func TestATaskThatIgnoresItsLimitIsKilledAfterItsGrace(t *testing.T) {
	r := started(t)
	o := r.batch(lingering).withLimit(time.Hour, 50*time.Millisecond)
	r.overdue(o)
	r.start()
	if exit := r.end(o); exit.Cause != cell.Exit_TIMED_OUT || !strings.HasSuffix(exit.Reason, killedSuffix) {
		t.Errorf("it ended with %v", exit)
	}
}

func TestAGangMemberIsNeverRestartedInPlace(t *testing.T) {
	r := started(t)
	o := r.batch("exit 3")
	o.spec.Gang, o.spec.Retries = true, 5
	r.place(o)
	if p := r.AwaitPhase(o.Id, cell.Progress_ENDED); p.Restarts != 0 || p.Exit.GetCode() != 3 {
		t.Errorf("it ended as %v", p)
	}
}
