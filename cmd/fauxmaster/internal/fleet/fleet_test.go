package fleet

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borglet/borglettest"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
)

func listen(t *testing.T, token identity.Token, count int, runFor time.Duration) *Fleet {
	t.Helper()
	f, err := Listen(Config{Token: token, Count: count, Prefix: "m", Listen: "127.0.0.1:0", Capacity: cell.Amount{cell.CPU: 4000}, RunFor: runFor})
	borglettest.Check(t, err)
	t.Cleanup(f.Close)
	return f
}

func order(id uint64, kind cell.JobSpec_Kind) *api.PollRequest {
	return &api.PollRequest{
		Placements: []*cell.Placement{{Id: id, JobId: id}},
		Launches:   []*api.Launch{{Version: &cell.Version{JobId: id, Spec: &cell.JobSpec{Kind: kind}}}},
	}
}

func TestMachinesShareAListenerButNotAKeyOrATask(t *testing.T) {
	master := borglettest.NewMaster(t)
	borglettest.Check(t, listen(t, master.Token, 100, Forever).Enrol(t.Context()))
	first, last := master.Machine("m-0"), master.Machine("m-99")
	if first.Address != last.Address || first.KeyID == last.KeyID {
		t.Fatalf("got %v and %v", first, last)
	}
	link := master.Poll(t, "m-0", nil)
	link.Send(order(1, cell.JobSpec_BATCH))
	link.AwaitPhase(1, cell.Progress_RUNNING)
	if other := master.Poll(t, "m-99", nil); other.Latest(1) != nil || other.Info().Capacity.CpuMillis != 4000 {
		t.Errorf("the other machine reports %v and %v", other.Latest(1), other.Info())
	}
}

func TestBatchTasksEndAndServicesRunUntilStopped(t *testing.T) {
	master := borglettest.NewMaster(t)
	borglettest.Check(t, listen(t, master.Token, 1, time.Millisecond).Enrol(t.Context()))
	link := master.Poll(t, "m-0", &api.Position{Epoch: 2})
	link.Send(order(1, cell.JobSpec_SERVICE))
	link.Send(order(2, cell.JobSpec_BATCH))
	if exit := link.AwaitPhase(2, cell.Progress_ENDED).Exit; !exit.Succeeded() {
		t.Errorf("the batch task ended with %v", exit)
	}
	link.Send(&api.PollRequest{Placements: []*cell.Placement{{Id: 1, StopReason: "down"}}, Confirmed: []uint64{2}})
	if exit := link.AwaitPhase(1, cell.Progress_ENDED).Exit; exit.Cause != cell.Exit_STOPPED {
		t.Errorf("the service ended with %v", exit)
	}
	if again := master.Poll(t, "m-0", &api.Position{Epoch: 2}); again.Latest(1) == nil || again.Latest(2) != nil {
		t.Errorf("a new stream got %v and %v, want only the unconfirmed end", again.Latest(1), again.Latest(2))
	}
	if err := master.Poll(t, "m-0", &api.Position{Epoch: 1}).Err(); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("an older master got %v", err)
	}
}

func TestATimeLimitCountsOnlyIfItIsShorterThanTheRun(t *testing.T) {
	master := borglettest.NewMaster(t)
	borglettest.Check(t, listen(t, master.Token, 1, 2*time.Millisecond).Enrol(t.Context()))
	link := master.Poll(t, "m-0", nil)
	for i, c := range []struct {
		limit    time.Duration
		gang     bool
		cause    cell.Exit_Cause
		restarts uint32
	}{{time.Hour, false, cell.Exit_EXITED, 0}, {time.Millisecond, false, cell.Exit_TIMED_OUT, 2}, {time.Millisecond, true, cell.Exit_TIMED_OUT, 0}} {
		id := uint64(i + 1)
		request := order(id, cell.JobSpec_BATCH)
		spec := request.Launches[0].Version.Spec
		spec.TimeLimit, spec.Gang, spec.Retries = durationpb.New(c.limit), c.gang, 2
		link.Send(request)
		if p := link.AwaitPhase(id, cell.Progress_ENDED); p.Exit.Cause != c.cause || p.Restarts != c.restarts {
			t.Errorf("%+v: got %v", c, p)
		}
	}
}

func TestAnAllocRunsUntilStoppedAndTakesItsTasksAlong(t *testing.T) {
	master := borglettest.NewMaster(t)
	borglettest.Check(t, listen(t, master.Token, 1, 0).Enrol(t.Context()))
	link := master.Poll(t, "m-0", nil)
	placeInAlloc := func(id uint64, kind cell.JobSpec_Kind) {
		request := order(id, kind)
		request.Placements[0].AllocId = 1
		link.Send(request)
	}
	link.Send(order(1, cell.JobSpec_ALLOC_SET))
	placeInAlloc(2, cell.JobSpec_SERVICE)
	placeInAlloc(3, cell.JobSpec_BATCH)
	link.AwaitPhase(3, cell.Progress_ENDED)
	link.Send(&api.PollRequest{Placements: []*cell.Placement{{Id: 1, StopReason: "down"}}})
	placeInAlloc(4, cell.JobSpec_SERVICE)
	for id, cause := range map[uint64]cell.Exit_Cause{1: cell.Exit_STOPPED, 2: cell.Exit_STOPPED, 3: cell.Exit_EXITED, 4: cell.Exit_REFUSED} {
		if exit := link.AwaitPhase(id, cell.Progress_ENDED).Exit; exit.Cause != cause {
			t.Errorf("placement %d ended with %v, want %v", id, exit, cause)
		}
	}
}

func TestOnlyAMasterGetsThrough(t *testing.T) {
	master := borglettest.NewMaster(t)
	borglettest.Check(t, listen(t, master.Token, 1, Forever).Enrol(t.Context()))
	machine := master.Machine("m-0")
	connection, err := borglettest.Dial(machine, master.Issue(t, identity.User, "eve").ToMachine(machine.Name, ""))
	borglettest.Check(t, err)
	defer connection.Close()
	if _, err := api.NewBorgletClient(connection).Describe(t.Context(), &api.DescribeMachineRequest{}); err == nil {
		t.Error("a user's certificate got an answer")
	}
}

func TestARefusedTokenEndsEnrolment(t *testing.T) {
	master := borglettest.NewMaster(t)
	f := listen(t, identity.NewToken(master.Authority, master.Token.Masters), 1000, Forever)
	if err := f.Enrol(t.Context()); err == nil || !strings.Contains(err.Error(), "refuses") || f.Enrolled() != 0 {
		t.Errorf("got %v, with %d enrolled", err, f.Enrolled())
	}
}
