//go:build linux

package borglet

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// oneSlot has room for one task of the default size.
func oneSlot(t *testing.T) *rig {
	t.Parallel()
	r := newRig(t)
	r.config.RAM = cell.DefaultRAM
	return r.start()
}

func (r *rig) opportunistic(shell string) order {
	o := r.batch(shell)
	o.spec.Opportunistic, o.Ticket = true, &cell.Ticket{Weight: 1}
	return o
}

func (o order) recalled() order {
	o.Placement = proto.CloneOf(o.Placement)
	o.Ticket.Recall = "b has a shorter queue"
	return o
}

func TestAQueueOutlastsItsBorgletAndMovesWithNoFurtherOrder(t *testing.T) {
	r := oneSlot(t)
	head, next, last := r.opportunistic("echo up; "+gate("end")), r.opportunistic("echo next"), r.opportunistic("true")
	r.launch(head)
	r.place(next, last)
	r.restart()
	r.wantRunning(head)
	r.open(head, "end")
	var freed int64
	for _, o := range []order{head, next, last} {
		p := r.AwaitPhase(o.Id, cell.Progress_ENDED)
		if !p.Exit.Succeeded() || p.StartedMs < freed {
			t.Errorf("placement %d, whose room was free at %d, ended as %v", o.Id, freed, p)
		}
		freed = p.Exit.AtMs
	}
	wantText(t, r.stdout(next), "next\n")
}

func TestOnlyATaskThatHasNotStartedIsGivenUpAndThenItNeverStarts(t *testing.T) {
	r := oneSlot(t)
	head, next, last := r.opportunistic("echo up; "+gate("end")), r.opportunistic("touch ran"), r.opportunistic("true")
	r.launch(head)
	r.place(next, last)
	r.place(head.recalled(), next.recalled())
	wantExit(t, r.end(next), cell.Exit_RETURNED, noCode, "b has a shorter queue")
	r.restart()
	r.place(next)
	r.open(head, "end")
	wantExit(t, r.end(head), cell.Exit_EXITED, 0)
	if wantExit(t, r.end(last), cell.Exit_EXITED, 0); exists(r.workFile(next, "ran")) {
		t.Error("the task ran after it had been given up")
	}
}

func TestOtherWorkWaitsForNoOpportunisticTask(t *testing.T) {
	r := oneSlot(t)
	running, waiting := r.opportunistic("trap '' TERM; echo up; "+gate("never")), r.opportunistic("true")
	plain := r.batch("echo up; " + gate("end"))
	plain.spec.Priority, running.spec.Retries = new(uint32(0)), 3
	r.launch(running)
	r.place(waiting)
	r.launch(plain)
	wantExit(t, r.end(running), cell.Exit_EVICTED, 137, "it is opportunistic")
	r.open(plain, "end")
	freed := r.end(plain).AtMs
	if p := r.AwaitPhase(waiting.Id, cell.Progress_ENDED); !p.Exit.Succeeded() || p.StartedMs < freed {
		t.Errorf("the queued task, whose room was free at %d, ended as %v", freed, p)
	}
}

func TestAnOpportunisticTaskHoldsNoRoomBetweenItsAttempts(t *testing.T) {
	r := oneSlot(t)
	patient, hasty := r.opportunistic("false"), r.opportunistic("test $BORG_ATTEMPT = 2")
	patient.spec.Retries, hasty.spec.Retries, patient.spec.Backoff.Seconds = 1, 1, 3600
	r.place(patient, hasty)
	if p := r.AwaitPhase(hasty.Id, cell.Progress_ENDED); !p.Exit.Succeeded() || p.Restarts != 1 {
		t.Errorf("got %v", p)
	}
	r.AwaitPhase(patient.Id, cell.Progress_BACKOFF)
}

func TestIsolationIsReadyBeforeAQueuedTaskAndGoesIfThatIsGivenUp(t *testing.T) {
	r := confined(t)
	r.config.RAM = cell.DefaultRAM
	r.start()
	head, next := r.opportunistic("echo up; "+gate("never")), r.opportunistic("true")
	r.launch(head)
	r.place(next)
	group := r.top().Child("non-prod").Child(fmt.Sprint(next.Id, ".0"))
	eventually(t, "the next task has its cgroup", group.Exists)
	r.place(next.recalled())
	eventually(t, "that cgroup is gone", func() bool { return !group.Exists() })
}
