//go:build linux

package e2e_test

import (
	"context"
	"net"
	"testing"
	"time"

	"borgcell/borglet/enrol"
	"borgcell/borglet/poll"
	"borgcell/cell"
	"borgcell/cell/api"
)

// puppet is a machine that reports what the test says.
type puppet struct {
	api.UnimplementedBorgletServer
	board  *poll.Board
	orders chan *cell.Placement
}

func (p *puppet) Describe(context.Context, *api.DescribeMachineRequest) (*cell.MachineInfo, error) {
	return p.board.Info(), nil
}

func (p *puppet) Poll(stream api.Borglet_PollServer) error {
	return p.board.Serve(stream, func(request *api.PollRequest) error {
		for _, order := range request.Placements {
			select {
			case p.orders <- order:
			default:
			}
		}
		return nil
	})
}

func (r *rig) startPuppet(name string) *puppet {
	r.t.Helper()
	token, address := r.token("machine"), r.address(1)
	credentials, err := r.certify(token, name)
	r.check(err)
	keyring, err := credentials.Keyring()
	r.check(err)
	listener, err := net.Listen("tcp", address)
	r.check(err)
	p := &puppet{orders: make(chan *cell.Placement, 1), board: poll.NewBoard(&cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 1000, RamBytes: cell.GiB}})}
	server := api.NewServer(keyring.AsMachine())
	api.RegisterBorgletServer(server, p)
	go server.Serve(listener) //nolint:errcheck // It ends with the test.
	r.t.Cleanup(server.Stop)
	_, err = enrol.Register(r.ctx, r.dialMaster(credentials), &api.RegisterRequest{Token: token, Address: address})
	r.check(err)
	return p
}

func TestAMachineWhoseClockRunsBackwardsStaysUpAndInOrder(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	machine := r.startPuppet("m1")
	r.borgcfg("up", "--detach", r.jobFile(`batch(name = "work", command = "true", retries = 1, lost_after = "1ms")`))
	r.await("the task is ordered", func() bool { return len(machine.orders) > 0 })
	order, clock := <-machine.orders, time.Now()
	earlier := func() int64 {
		clock = clock.AddDate(-8, 0, 0)
		return clock.UnixMilli()
	}
	exit := func(code int32) *cell.Exit { return &cell.Exit{Cause: cell.Exit_EXITED, Code: &code, AtMs: earlier()} }
	for _, step := range []struct {
		progress *cell.Progress
		state    string
		attempt  uint32
	}{
		{&cell.Progress{Phase: cell.Progress_RUNNING, StartedMs: earlier()}, "running", 1},
		{&cell.Progress{Phase: cell.Progress_BACKOFF, Exit: exit(3)}, "starting", 0},
		{&cell.Progress{Phase: cell.Progress_RUNNING, Restarts: 1, StartedMs: earlier()}, "running", 2},
		{&cell.Progress{Phase: cell.Progress_ENDED, Restarts: 1, StartedMs: clock.UnixMilli(), Exit: exit(0)}, "succeeded", 2},
	} {
		machine.board.Post(&api.Report{PlacementId: order.Id, Progress: step.progress})
		r.await("the task is "+step.state, func() bool { return r.tasks("work")[0].State == step.state })
		if task := r.tasks("work")[0]; step.attempt != 0 && task.Attempt != step.attempt {
			t.Errorf("the task is %v, want attempt %d", task, step.attempt)
		}
	}
	events := r.events("")
	for i, event := range events[1:] {
		if event.Kind == "unreachable" || event.Time.AsTime().Before(events[i].Time.AsTime()) {
			t.Errorf("%v followed %v", event, events[i])
		}
	}
	if state := r.machines("m1")[0].State; state != "up" {
		t.Errorf("the machine is %s", state)
	}
}
