package fleet

import (
	"crypto/tls"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borglet"
	"borgcell/borglet/backlog"
	"borgcell/borglet/poll"
	"borgcell/cell"
	"borgcell/cell/api"
)

// machine is one simulated borglet. Its tasks start, stop and restart in no time.
type machine struct {
	tls    *tls.Config
	board  *poll.Board
	runFor time.Duration

	mu       sync.Mutex
	position *api.Position
	// tasks holds each placement until its end is confirmed.
	tasks map[uint64]*task
	// reports are posted together, so that no reply has an alloc's end without those of its tasks.
	reports []*api.Report
	backlog backlog.Queue
}

type task struct {
	placement *cell.Placement
	spec      *cell.JobSpec
}

func (t *task) running() bool {
	return t != nil && t.placement.Progress.GetPhase() != cell.Progress_ENDED
}

func newMachine(config *tls.Config, info *cell.MachineInfo, runFor time.Duration) *machine {
	return &machine{tls: config, board: poll.NewBoard(info), runFor: runFor, tasks: map[uint64]*task{}}
}

func (m *machine) obey(request *api.PollRequest) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := poll.CheckPosition(request.Position, m.position); err != nil {
		return err
	}
	m.position = request.Position
	for _, order := range request.Placements {
		t, known := m.tasks[order.Id]
		if !known {
			t = &task{order, specOf(order, request.Launches)}
			order.Progress = nil
			m.tasks[order.Id] = t
		}
		switch {
		case order.Stopping():
			m.end(t, &cell.Exit{Cause: cell.Exit_STOPPED, Reason: order.StopReason})
		case known && order.ResizedFrom != nil && t.running():
			progress := proto.CloneOf(t.placement.Progress)
			t.spec, progress.ResizedTo = specOf(order, request.Launches), order.Version
			m.report(t, progress)
		case known && order.Recalled():
			m.recall(t, order)
		case known:
		case order.Inherited:
			m.end(t, &cell.Exit{Cause: cell.Exit_LOST, Reason: "its machine has no record of it"})
		case order.AllocId != 0 && !m.tasks[order.AllocId].running():
			m.end(t, &cell.Exit{Cause: cell.Exit_REFUSED, Reason: "its alloc is not running on the machine"})
		case order.Opportunistic():
			m.enqueue(t, &cell.Progress{})
		default:
			m.launch(t, &cell.Progress{})
		}
	}
	m.stopTenants(request.Placements)
	m.post()
	for _, id := range request.Confirmed {
		if !m.tasks[id].running() {
			delete(m.tasks, id)
			m.board.Withdraw(id)
		}
	}
	if len(request.Survey) > 0 {
		survey := poll.NewSurvey(request.Survey)
		for _, t := range m.tasks {
			survey.Add(t.placement, t.spec)
		}
		m.board.PostSurvey(survey)
	}
	return nil
}

func specOf(order *cell.Placement, launches []*api.Launch) *cell.JobSpec {
	for _, launch := range launches {
		if version := launch.GetVersion(); version.GetJobId() == order.JobId && version.GetNumber() == order.Version {
			return version.GetSpec()
		}
	}
	return nil
}

// stopTenants ends the tasks that orders have left without their alloc.
func (m *machine) stopTenants(orders []*cell.Placement) {
	if !slices.ContainsFunc(orders, (*cell.Placement).Stopping) {
		return
	}
	for _, t := range m.tasks {
		if alloc := t.placement.AllocId; alloc != 0 && !m.tasks[alloc].running() {
			m.end(t, &cell.Exit{Cause: cell.Exit_STOPPED, Reason: "its alloc has ended"})
		}
	}
}

func (m *machine) launch(t *task, progress *cell.Progress) {
	progress.Phase, progress.StartedMs = cell.Progress_RUNNING, time.Now().UnixMilli()
	m.report(t, progress)
	switch limit := t.spec.GetTimeLimit().AsDuration(); {
	case t.spec.GetKind() != cell.JobSpec_BATCH:
	case limit > 0 && (m.runFor == Forever || limit < m.runFor):
		m.exitAfter(t, limit, &cell.Exit{Cause: cell.Exit_TIMED_OUT, Reason: borglet.TimeLimitReason(t.spec)})
	case m.runFor != Forever:
		m.exitAfter(t, m.runFor, &cell.Exit{Cause: cell.Exit_EXITED, Code: new(int32(0)), Reason: "exited with status 0"})
	}
}

func (m *machine) exitAfter(t *task, delay time.Duration, exit *cell.Exit) {
	time.AfterFunc(delay, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if t.running() && borglet.Restarts(t.placement, t.spec, exit) {
			exit.AtMs = time.Now().UnixMilli()
			again := m.launch
			if t.placement.Opportunistic() {
				again = m.enqueue
			}
			again(t, &cell.Progress{Restarts: t.placement.Progress.Restarts + 1, Exit: exit})
		} else {
			m.end(t, exit)
		}
		m.post()
	})
}

func (m *machine) end(t *task, exit *cell.Exit) {
	if before := t.placement.Progress; t.running() {
		exit.AtMs = time.Now().UnixMilli()
		m.backlog.Remove(t.placement.Id)
		m.report(t, &cell.Progress{Phase: cell.Progress_ENDED, Restarts: before.GetRestarts(), StartedMs: before.GetStartedMs(), Exit: exit})
	}
}

func (m *machine) report(t *task, progress *cell.Progress) {
	t.placement.Progress = progress
	m.reports = append(m.reports, &api.Report{PlacementId: t.placement.Id, Progress: progress})
}

func (m *machine) post() {
	m.tendBacklog()
	m.board.Post(m.reports...)
	m.reports = nil
}
