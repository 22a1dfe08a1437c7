package fleet

import (
	"testing"

	"borgcell/borglet/borglettest"
	"borgcell/cell"
)

func TestOpportunisticTasksQueueAndGiveWay(t *testing.T) {
	master := borglettest.NewMaster(t)
	borglettest.Check(t, listen(t, master.Token, 1, Forever).Enrol(t.Context()))
	link := master.Poll(t, "m-0", nil)
	send := func(id uint64, ticket *cell.Ticket, stopReason string) {
		request := order(id, cell.JobSpec_BATCH)
		request.Placements[0].Ticket, request.Placements[0].StopReason = ticket, stopReason
		request.Launches[0].Version.Spec.Resources = &cell.Resources{CpuMillis: 4000}
		link.Send(request)
	}
	for id := range uint64(3) {
		send(id+1, &cell.Ticket{}, "")
	}
	send(1, &cell.Ticket{Recall: "too late"}, "")
	send(2, &cell.Ticket{Recall: "in time"}, "")
	send(4, nil, "")
	for id, cause := range map[uint64]cell.Exit_Cause{1: cell.Exit_EVICTED, 2: cell.Exit_RETURNED} {
		if exit := link.AwaitPhase(id, cell.Progress_ENDED).Exit; exit.Cause != cause {
			t.Errorf("placement %d ended with %v, want %v", id, exit, cause)
		}
	}
	if link.AwaitPhase(4, cell.Progress_RUNNING); link.Latest(3).GetPhase() != cell.Progress_STARTING {
		t.Errorf("with no room, the last in the queue is %v", link.Latest(3))
	}
	send(4, nil, "down")
	link.AwaitPhase(3, cell.Progress_RUNNING)
}
