package schedulers

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/state"
)

// newGangBed has four machines that each take one task.
func newGangBed(t *testing.T) *bed {
	b := newBed(t, Batch, 1)
	for i := range 4 {
		b.addMachine(fmt.Sprint("m", i), &cell.MachineInfo{Capacity: size(1, 1, 0)})
	}
	return b
}

func (b *bed) gang(name string, width uint32, limit time.Duration) *state.Job {
	job := b.submit(&cell.JobSpec{Name: name, Gang: true, Replicas: &width, Resources: size(1, 1, 0), TimeLimit: durationpb.New(limit)})
	b.pass(reviewInterval)
	return job
}

// pass schedules now and after some time, and starts what is placed.
func (b *bed) pass(d time.Duration) {
	for _, at := range []time.Time{b.now, b.now.Add(d)} {
		b.now = at
		b.schedule()
		for job := range b.cell.Jobs() {
			b.report(job, &cell.Progress{Phase: cell.Progress_RUNNING})
		}
	}
}

func (b *bed) wantStarted(job *state.Job, want bool) {
	b.Helper()
	if started := job.Pending() == 0; started != want {
		b.Fatalf("%s has started: %v", job.Name, started)
	}
}

func TestAGangIsPassedOnlyUntilItHasWaitedAsLongAsItMayRun(t *testing.T) {
	b := newGangBed(t)
	long := b.gang("long", 2, 3*time.Hour)
	wide := b.gang("wide", 4, time.Hour)
	b.wantStarted(b.run("untimed", 1, size(1, 1, 0)), false)
	early := b.gang("early", 1, 4*time.Hour)
	b.wantStarted(early, true)

	b.pass(time.Hour + time.Minute)
	b.wantStarted(b.gang("late", 1, 4*time.Hour), false)
	brief := b.gang("brief", 1, 2*time.Hour)
	b.wantStarted(brief, true)
	for _, job := range []*state.Job{long, early, brief} {
		b.finish(job)
		b.pass(reviewInterval)
	}
	b.wantStarted(wide, true)
}

func TestMachinesThatAWaitingGangWillNotNeedStayOpen(t *testing.T) {
	b := newGangBed(t)
	b.gang("long", 3, 3*time.Hour)
	b.gang("next", 3, time.Minute)
	b.pass(time.Hour)
	b.wantStarted(b.gang("longer", 1, 100*time.Hour), true)
}

func TestShortGangsGoFirstUntilALongOneIsOverdue(t *testing.T) {
	for wait, longFirst := range map[time.Duration]bool{time.Hour: false, overdueAfter: true} {
		b := newGangBed(t)
		running := b.gang("running", 4, 100*time.Hour)
		long := b.gang("long", 4, 50*time.Hour)
		b.pass(wait)
		short := b.gang("short", 4, time.Minute)
		b.pass(10 * time.Minute)
		b.finish(running)
		b.pass(reviewInterval)
		b.wantStarted(long, longFirst)
		b.wantStarted(short, !longFirst)
	}
}

func TestWaitingGangsCostNothingWhileNothingChanges(t *testing.T) {
	b := newGangBed(t)
	b.gang("running", 3, time.Hour)
	waiting := b.gang("waiting", 4, time.Minute)
	b.pass(time.Minute)
	b.pass(time.Minute)
	if next := b.scheduler.NextReview(); !next.IsZero() || waiting.HeldTasks() != 4 {
		t.Fatalf("room is held for %d tasks, and the next review is at %v", waiting.HeldTasks(), next)
	}
	b.now = b.now.Add(time.Minute)
	if b.run("impossible", 1, size(9, 9, 0)); waiting.Holds()[0].SinceMs == b.now.UnixMilli() {
		t.Error("the same holds were committed again")
	}
}
