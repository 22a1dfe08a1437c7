package fleet

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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
