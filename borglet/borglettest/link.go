package borglettest

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Link is one poll stream to a machine. Like a master's, it always has a request open.
type Link struct {
	Client api.BorgletClient
	t      testing.TB
	stream api.Borglet_PollClient

	mu       sync.Mutex
	position *api.Position
	sent     uint64
	info     *cell.MachineInfo
	usage    *cell.Usage
	survey   *api.Survey
	reports  map[uint64][]*cell.Progress
	answered uint64
	err      error
}

// Poll opens a stream at a position. The first reply, or the stream's end, has come when it returns.
func (m *Master) Poll(t testing.TB, name string, position *api.Position) *Link {
	t.Helper()
	machine := m.Machine(name)
	connection, err := Dial(machine, m.TLS(machine))
	Check(t, err)
	t.Cleanup(func() { connection.Close() })
	l := &Link{Client: api.NewBorgletClient(connection), t: t, position: position, reports: map[uint64][]*cell.Progress{}}
	l.stream, err = l.Client.Poll(context.Background())
	Check(t, err)
	go l.receive()
	l.Sync()
	return l
}

func (l *Link) receive() {
	for {
		reply, err := l.stream.Recv()
		l.mu.Lock()
		if l.err = err; err != nil {
			l.mu.Unlock()
			return
		}
		l.answered = reply.Answers
		if reply.Info != nil {
			l.info = reply.Info
		}
		if reply.Usage != nil {
			l.usage = reply.Usage
		}
		if reply.Survey != nil {
			l.survey = reply.Survey
		}
		for _, report := range reply.Reports {
			l.reports[report.PlacementId] = append(l.reports[report.PlacementId], report.Progress)
		}
		if l.answered == l.sent {
			l.sendLocked(&api.PollRequest{WaitMs: uint32(2 * Patience.Milliseconds())})
		}
		l.mu.Unlock()
	}
}

func (l *Link) sendLocked(request *api.PollRequest) uint64 {
	l.sent++
	request.Number = l.sent
	if request.Position != nil {
		l.position = request.Position
	}
	request.Position = l.position
	_ = l.stream.Send(request) // Recv gives the reason.
	return l.sent
}

// Send waits until the machine has taken a request in, or has ended the stream.
// A request without a position has that of the one before.
func (l *Link) Send(request *api.PollRequest) {
	l.t.Helper()
	l.mu.Lock()
	number := l.sendLocked(request)
	l.mu.Unlock()
	Eventually(l.t, "the poll is answered", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.answered >= number || l.err != nil
	})
}

// Sync brings in all that the machine has to tell at present.
func (l *Link) Sync() {
	l.t.Helper()
	l.Send(&api.PollRequest{})
}

// Err returns what ended the stream, if anything has.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Info returns the machine's latest description.
func (l *Link) Info() *cell.MachineInfo {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.info
}

// Survey returns the latest that the stream has told, or nil.
func (l *Link) Survey() *api.Survey {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.survey
}

// Usage returns the machine's latest usage.
func (l *Link) Usage() *cell.Usage {
	l.t.Helper()
	l.Sync()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.usage
}

// Reports returns all that the stream has told of a placement.
func (l *Link) Reports(id uint64) []*cell.Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reports[id]
}

// Latest returns the last report of a placement, or nil.
func (l *Link) Latest(id uint64) *cell.Progress {
	if reports := l.Reports(id); len(reports) > 0 {
		return reports[len(reports)-1]
	}
	return nil
}

// Await returns the first report of a placement that satisfies a condition.
func (l *Link) Await(id uint64, condition func(*cell.Progress) bool) (found *cell.Progress) {
	l.t.Helper()
	Eventually(l.t, "the placement gets there", func() bool {
		l.t.Helper()
		for _, found = range l.Reports(id) {
			if condition(found) {
				return true
			}
			if found.Phase == cell.Progress_ENDED {
				l.t.Fatalf("placement %d ended too soon: %v", id, found)
			}
		}
		return false
	})
	return found
}

// AwaitPhase returns the first report of a placement in a phase.
func (l *Link) AwaitPhase(id uint64, phase cell.Progress_Phase) *cell.Progress {
	l.t.Helper()
	return l.Await(id, func(p *cell.Progress) bool { return p.Phase == phase })
}

// ReadLog returns the text of each stream, by api.LogData_Stream.
func (l *Link) ReadLog(request *api.ReadLogRequest) (text [3]string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	var data [len(text)][]byte
	stream, err := l.Client.ReadLog(ctx, request)
	for err == nil {
		var piece *api.LogData
		if piece, err = stream.Recv(); err == nil {
			data[piece.Stream] = append(data[piece.Stream], piece.Data...)
		}
	}
	for i := range text {
		text[i] = string(data[i])
	}
	if errors.Is(err, io.EOF) {
		return text, nil
	}
	return text, err
}
