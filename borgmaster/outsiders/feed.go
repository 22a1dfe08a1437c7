package outsiders

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/schedulers/protocol"
	"borgcell/state"
)

const (
	// sendPatience is how long a scheduler may take to make room for one update.
	sendPatience = 10 * time.Second
	// A scheduler may be this many records behind, or as many as its snapshot had. Beyond that a new snapshot is the cheaper.
	leastBacklog = 100_000
	updateBytes  = 256 << 10
	// maxFeeds allows for standbys, and for connections that are dead and not yet known to be.
	maxFeeds = 4
)

var (
	errBehind     = status.Error(codes.Aborted, "the scheduler has fallen too far behind the cell: follow it again")
	errSuperseded = status.Errorf(codes.Aborted, "%d newer calls follow the cell for this scheduler", maxFeeds)
)

// Send delivers one update. It returns at the latest when the call that it belongs to has.
type Send func(*protocol.Update) error

// Within gives up on a scheduler that has stopped reading. The call must then end.
func (send Send) Within(ctx context.Context, update *protocol.Update) error {
	done, patience := make(chan error, 1), time.NewTimer(sendPatience)
	defer patience.Stop()
	go func() { done <- send(update) }()
	select {
	case err := <-done:
		return err
	case <-patience.C:
		return errBehind
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Follow sends the cell and then its changes, and returns why it has stopped.
func (r *Registry) Follow(ctx context.Context, name string, view *state.View, send Send) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s := r.named(name)
	if err := s.snapshots.take(ctx); err != nil {
		return err
	}
	defer s.connect(end)()
	var records []*state.Record
	start := time.Now()
	head := view.Read(func(c *state.Cell) { records = c.Records() })
	s.snapshots.rest(time.Since(start))

	b := &backlog{limit: max(leastBacklog, len(records)), grown: make(chan struct{}, 1)}
	sequence := head.Position.Sequence
	go b.gather(ctx, head, end)
	for records = appendVisible(records[:0], records); ; records, sequence = b.take() {
		if err := sendAll(ctx, send, records, sequence); err != nil {
			return err
		}
		select {
		case <-b.grown:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func appendVisible(shown, records []*state.Record) []*state.Record {
	for _, record := range records {
		if record = Visible(record); record != nil {
			shown = append(shown, record)
		}
	}
	return shown
}

func sendAll(ctx context.Context, send Send, records []*state.Record, sequence uint64) error {
	for {
		count := 0
		for size := 0; count < len(records) && size < updateBytes; count++ {
			size += proto.Size(records[count])
		}
		if count == len(records) {
			return send.Within(ctx, &protocol.Update{Records: records, Sequence: sequence})
		}
		if err := send.Within(ctx, &protocol.Update{Records: records[:count]}); err != nil {
			return err
		}
		records = records[count:]
	}
}

// backlog stands between the feed and a scheduler. Whoever holds one commit keeps all later ones in
// memory, so only gather does, which never waits for the scheduler.
type backlog struct {
	limit int
	grown chan struct{}

	mu       sync.Mutex
	records  []*state.Record
	sequence uint64
}

func (b *backlog) gather(ctx context.Context, commit *state.Commit, fail context.CancelCauseFunc) {
	for {
		select {
		case <-commit.Followed():
		case <-ctx.Done():
			return
		}
		if commit = commit.Next(); !b.add(commit) {
			fail(errBehind)
			return
		}
		select {
		case b.grown <- struct{}{}:
		default:
		}
	}
}

// add takes a commit of any size, if there is room left at all.
func (b *backlog) add(commit *state.Commit) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.records) > b.limit {
		return false
	}
	b.records, b.sequence = appendVisible(b.records, commit.Records), commit.Position.Sequence
	return true
}

func (b *backlog) take() (records []*state.Record, sequence uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	records, b.records = b.records, nil
	return records, b.sequence
}
