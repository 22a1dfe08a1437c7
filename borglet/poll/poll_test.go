package poll

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

type pipe struct {
	api.Borglet_PollServer
	requests chan *api.PollRequest
	replies  chan *api.PollReply
}

func (p pipe) Recv() (*api.PollRequest, error) {
	if request := <-p.requests; request != nil {
		return request, nil
	}
	return nil, io.EOF
}

func (p pipe) Send(reply *api.PollReply) error {
	p.replies <- reply
	return nil
}

func TestRepliesComeOnlyInAnswerAndHoldOnlyDifferences(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		board := NewBoard(&cell.MachineInfo{})
		post := func(id uint64, phase cell.Progress_Phase) {
			board.Post(&api.Report{PlacementId: id, Progress: &cell.Progress{Phase: phase}})
		}
		stream := pipe{requests: make(chan *api.PollRequest), replies: make(chan *api.PollReply, 9)}
		defer close(stream.requests)
		ask := func(number uint64) {
			stream.requests <- &api.PollRequest{Number: number, WaitMs: 5000}
			synctest.Wait()
		}
		want := func(after time.Duration, answers uint64, reports int, info bool) {
			t.Helper()
			began, reply := time.Now(), <-stream.replies
			if time.Since(began) != after || reply.Answers != answers || len(reply.Reports) != reports || (reply.Info != nil) != info {
				t.Fatalf("got {%v} after %v", reply, time.Since(began))
			}
		}
		post(1, cell.Progress_RUNNING)
		go board.Serve(stream, func(*api.PollRequest) error { return nil }) //nolint:errcheck // It ends with the test.

		ask(1)
		want(0, 1, 1, true)

		ask(2)
		post(2, cell.Progress_STARTING)
		want(5*time.Second, 2, 1, false)

		ask(3)
		ask(4)
		post(2, cell.Progress_RUNNING)
		want(0, 4, 1, false)

		post(1, cell.Progress_ENDED)
		post(2, cell.Progress_ENDED)
		board.Withdraw(2)
		if time.Sleep(time.Hour); len(stream.replies) > 0 {
			t.Fatal("it spoke unasked")
		}
		ask(5)
		want(0, 5, 1, false)

		ask(6)
		board.AmendInfo(func(info *cell.MachineInfo) { info.Condition = "ill" })
		want(0, 6, 0, true)

		for i, step := range []struct {
			reclaimed int64
			after     time.Duration
		}{{1000, 0}, {1010, 5 * time.Second}, {1009, 0}, {2000, 0}} {
			number := uint64(7 + i)
			ask(number)
			board.SetUsage(&cell.Usage{Reclaimed: &cell.Resources{CpuMillis: step.reclaimed}})
			want(step.after, number, 0, false)
		}

		// News waits for more only while a queue of tasks is starting.
		ask(11)
		for id := range uint64(200) {
			post(100+id, cell.Progress_STARTING)
		}
		post(100, cell.Progress_RUNNING)
		want(25*time.Millisecond, 11, 200, false)
		for id := range uint64(199) {
			board.Withdraw(100 + id)
		}
		post(3, cell.Progress_RUNNING)
		ask(12)
		want(0, 12, 1, false)
	})
}
