// Package poll is a machine's side of the poll protocol, shared by real and
// simulated borglets.
package poll

import (
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// CheckPosition returns the error that ends a stream whose orders are older than those already obeyed.
func CheckPosition(offered, obeyed *api.Position) error {
	if offered.Compare(obeyed) >= 0 {
		return nil
	}
	if offered.GetIncarnation() < obeyed.GetIncarnation() {
		return status.Error(codes.FailedPrecondition, api.Superseded)
	}
	return status.Errorf(codes.FailedPrecondition, "orders from position %d.%d.%d are older than those obeyed, from %d.%d.%d",
		offered.GetIncarnation(), offered.GetEpoch(), offered.GetSequence(),
		obeyed.GetIncarnation(), obeyed.GetEpoch(), obeyed.GetSequence())
}

// Board holds what a machine has to tell, and tells each stream what it has not yet heard.
type Board struct {
	mu      sync.Mutex
	info    *cell.MachineInfo
	usage   *cell.Usage
	reports map[uint64]*cell.Progress
	// starting counts the reports in that phase, but for those of the queued, which may stay in it for long.
	starting int
	queued   map[uint64]bool
	sessions []*session
	polls    uint64
}

// session is one stream. Replies are sent from a timer, so that an idle
// stream costs no goroutine but its handler.
type session struct {
	stream  api.Borglet_PollServer
	sending sync.Mutex
	timer   *time.Timer

	// The rest is guarded by the board's lock.
	request   uint64
	open      bool // The request awaits its reply.
	news      bool // Something untold deserves a reply of its own.
	untold    map[uint64]struct{}
	toldInfo  *cell.MachineInfo
	toldUsage *cell.Usage
	survey    *api.Survey // Until it is told.
}

// NewBoard returns a board with no reports, and nothing in use.
func NewBoard(info *cell.MachineInfo) *Board {
	return &Board{info: info, usage: &cell.Usage{}, reports: map[uint64]*cell.Progress{}, queued: map[uint64]bool{}}
}

// Info returns the machine's description.
func (b *Board) Info() *cell.MachineInfo {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.info
}

// Polls counts the requests that have been obeyed.
func (b *Board) Polls() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.polls
}

// AmendInfo replaces the machine's description by a changed copy.
func (b *Board) AmendInfo(change func(*cell.MachineInfo)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.info = proto.CloneOf(b.info)
	change(b.info)
	for _, s := range b.sessions {
		b.announce(s)
	}
}

// SetUsage replaces the machine's usage. Mostly that waits for the next reply.
func (b *Board) SetUsage(usage *cell.Usage) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.usage = usage
	for _, s := range b.sessions {
		if worthTelling(s.toldUsage.GetReclaimed().Amount(), usage.Reclaimed.Amount()) {
			b.announce(s)
		}
	}
}

// worthTelling reports whether what is reclaimed has fallen, or has risen by more than a twentieth.
func worthTelling(told, now cell.Amount) bool {
	for d := range told {
		if now[d] < told[d] || now[d] > told[d]+told[d]/20 {
			return true
		}
	}
	return false
}

// Post records progress, which is told to every stream until it is withdrawn.
func (b *Board) Post(reports ...*api.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, report := range reports {
		b.forget(report.PlacementId)
		b.reports[report.PlacementId] = report.Progress
		if report.Progress.Phase == cell.Progress_STARTING && !b.queued[report.PlacementId] {
			b.starting++
		}
		for _, s := range b.sessions {
			s.untold[report.PlacementId] = struct{}{}
			// A plain STARTING is about to be overtaken, so it only rides along.
			if report.Progress.Phase != cell.Progress_STARTING || report.Progress.Note != "" {
				b.announce(s)
			}
		}
	}
}

// Queued marks an opportunistic placement before its first report, so that no news waits for its start.
func (b *Board) Queued(id uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queued[id] = true
}

// Withdraw stops reporting a placement.
func (b *Board) Withdraw(id uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forget(id)
	delete(b.queued, id)
	for _, s := range b.sessions {
		delete(s.untold, id)
	}
}

func (b *Board) forget(id uint64) {
	if progress := b.reports[id]; progress != nil && progress.Phase == cell.Progress_STARTING && !b.queued[id] {
		b.starting--
	}
	delete(b.reports, id)
}

// gathering is how long news waits for more. Each reply costs the cell a commit, and a queue of starting tasks promises many.
func (b *Board) gathering() time.Duration {
	const queue, perTask, longest = 8, 250 * time.Microsecond, 25 * time.Millisecond
	return min(time.Duration(max(b.starting-queue, 0))*perTask, longest)
}

func (b *Board) announce(s *session) {
	if s.open && !s.news {
		s.timer.Reset(b.gathering())
	}
	s.news = true
}

// Serve answers a stream until it ends. It hands each request to obey, whose error ends the stream.
func (b *Board) Serve(stream api.Borglet_PollServer, obey func(*api.PollRequest) error) error {
	s := b.join(stream)
	defer b.leave(s)
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		b.mu.Lock()
		s.open = false
		b.mu.Unlock()
		if err := obey(request); err != nil {
			return err
		}
		if b.hold(s, request) {
			b.reply(s)
		}
	}
}

func (b *Board) join(stream api.Borglet_PollServer) *session {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &session{stream: stream, news: true, untold: make(map[uint64]struct{}, len(b.reports))}
	s.timer = time.AfterFunc(time.Hour, func() { b.reply(s) })
	for id := range b.reports {
		s.untold[id] = struct{}{}
	}
	b.sessions = append(b.sessions, s)
	return s
}

func (b *Board) leave(s *session) {
	s.sending.Lock() // Nothing may be sent once the handler has returned.
	defer s.sending.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	s.open = false
	s.timer.Stop()
	b.sessions = slices.DeleteFunc(b.sessions, func(other *session) bool { return other == s })
}

// hold makes request the open one, and reports whether its reply is due already.
func (b *Board) hold(s *session, request *api.PollRequest) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.polls++
	s.request, s.open = request.Number, true
	wait := time.Duration(request.WaitMs) * time.Millisecond
	if s.toldInfo == nil {
		wait = 0
	} else if s.news {
		wait = min(wait, b.gathering())
	}
	if wait > 0 {
		s.timer.Reset(wait)
	}
	return wait == 0
}

func (b *Board) reply(s *session) {
	s.sending.Lock()
	defer s.sending.Unlock()
	if reply := b.compose(s); reply != nil {
		_ = s.stream.Send(reply) // A broken stream also fails Recv, which ends the session.
	}
}

func (b *Board) compose(s *session) *api.PollReply {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !s.open {
		return nil
	}
	s.open, s.news = false, false
	s.timer.Stop()
	reply := &api.PollReply{Answers: s.request, Survey: s.survey}
	s.survey = nil
	if s.toldInfo != b.info {
		reply.Info, s.toldInfo = b.info, b.info
	}
	if s.toldUsage != b.usage {
		reply.Usage, s.toldUsage = b.usage, b.usage
	}
	for id := range s.untold {
		reply.Reports = append(reply.Reports, &api.Report{PlacementId: id, Progress: b.reports[id]})
	}
	clear(s.untold)
	return reply
}
