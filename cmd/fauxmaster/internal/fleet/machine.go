package fleet

import (
	"crypto/tls"
	"slices"
	"sync"
	"time"

	"borgcell/borglet/poll"
	"borgcell/cell"
	"borgcell/cell/api"
)

// machine is one simulated borglet. Its tasks start and stop in no time.
type machine struct {
	tls    *tls.Config
	board  *poll.Board
	runFor time.Duration

	mu       sync.Mutex
	position *api.Position
	// tasks holds the progress of each placement until its end is confirmed.
	tasks map[uint64]*cell.Progress
}

func newMachine(config *tls.Config, info *cell.MachineInfo, runFor time.Duration) *machine {
	return &machine{tls: config, board: poll.NewBoard(info), runFor: runFor, tasks: map[uint64]*cell.Progress{}}
}

func (m *machine) obey(request *api.PollRequest) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := poll.CheckPosition(request.Position, m.position); err != nil {
		return err
	}
	m.position = request.Position
	for _, order := range request.Placements {
		switch id := order.Id; {
		case order.Stopping():
			m.end(id, &cell.Exit{Cause: cell.Exit_STOPPED, Reason: order.StopReason})
		case m.tasks[id] == nil:
			m.post(id, &cell.Progress{Phase: cell.Progress_RUNNING, StartedMs: time.Now().UnixMilli()})
			if m.runFor != Forever && isBatch(order, request.Launches) {
				time.AfterFunc(m.runFor, func() { m.succeed(id) })
			}
		}
	}
	for _, id := range request.Confirmed {
		if m.tasks[id].GetPhase() == cell.Progress_ENDED {
			delete(m.tasks, id)
			m.board.Withdraw(id)
		}
	}
	return nil
}

func isBatch(order *cell.Placement, launches []*api.Launch) bool {
	return slices.ContainsFunc(launches, func(launch *api.Launch) bool {
		version := launch.GetVersion()
		return version.GetJobId() == order.JobId && version.GetNumber() == order.Version && version.GetSpec().GetKind() == cell.JobSpec_BATCH
	})
}

func (m *machine) succeed(id uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tasks[id] != nil {
		m.end(id, &cell.Exit{Cause: cell.Exit_EXITED, Code: new(int32(0)), Reason: "exited with status 0"})
	}
}

func (m *machine) end(id uint64, exit *cell.Exit) {
	if before := m.tasks[id]; before.GetPhase() != cell.Progress_ENDED {
		exit.AtMs = time.Now().UnixMilli()
		m.post(id, &cell.Progress{Phase: cell.Progress_ENDED, StartedMs: before.GetStartedMs(), Exit: exit})
	}
}

func (m *machine) post(id uint64, progress *cell.Progress) {
	m.tasks[id] = progress
	m.board.Post(&api.Report{PlacementId: id, Progress: progress})
}
