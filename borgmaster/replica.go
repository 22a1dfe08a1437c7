package borgmaster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/borgmaster/names"
	"borgcell/borgmaster/usage"
	"borgcell/cell/api"
	"borgcell/state"
	"borgcell/state/store"
)

const (
	// leaderPatience is how long calls wait for an election, which takes one or two seconds.
	leaderPatience = 3 * time.Second
	// retryPause is between two attempts at what should soon work.
	retryPause = 20 * time.Millisecond
)

var (
	errNoLeader = status.Error(codes.Unavailable, api.NoMajority)
	errBehind   = status.Error(codes.Unavailable, api.CatchingUp)
)

// replica is the cell as this master has it, and all that follows its feed whether it leads or not.
type replica struct {
	*Master
	view     *state.View
	names    *names.Index
	shard    *link.Shard
	reporter *reporter
	// latestUsage is for presentUsage.
	latestUsage usage.Latest
	// term is nil unless the replica leads.
	term atomic.Pointer[term]
	// termBegan gets a new channel, and its old one closed, when a term begins.
	termBegan atomic.Pointer[chan struct{}]
	// These say whether it has all that was stored before it was loaded.
	caughtUp, hasHistory, hasPackages atomic.Bool
	fetching                          singleflight.Group

	// over ends with the replica.
	over  context.Context
	parts *errgroup.Group
}

func (m *Master) loadReplica() (*replica, error) {
	loaded, head, err := m.member.Load(m.alive)
	if err != nil {
		return nil, err
	}
	r := &replica{Master: m, view: state.NewView(loaded, position(loaded.Meta(), head))}
	r.termBegan.Store(new(make(chan struct{})))
	r.reporter, r.names = newReporter(r), names.NewIndex(r.view)
	r.shard = link.NewShard(link.Config{
		View: r.view, Names: r.names, Keyring: m.keyring, Authority: m.folder.authority, Self: m.member.ID(), Masters: m.addresses,
		Commit: r.reporter.commit, Detour: r.detour, Log: m.log, Polls: m.meters.polls, Failures: m.meters.pollFailures, Latency: m.meters.pollSeconds,
	})
	r.parts, r.over = errgroup.WithContext(m.alive)
	for _, part := range []func(context.Context) error{r.keepCurrent, r.recordHistory, r.pruneHistory, r.mirrorPackages, r.names.Run, r.noteCaughtUp, r.shard.Run, r.reporter.run, r.sweep, r.backUpRegularly} {
		r.parts.Go(func() error { return part(r.over) })
	}
	m.replica.Store(r)
	return r, nil
}

// replicate returns why the master cannot go on.
func (m *Master) replicate(r *replica) error {
	for {
		err := r.parts.Wait()
		if !errors.Is(err, store.ErrTrimmed) {
			return err
		}
		if r.sequence() > 0 {
			m.log.Info("this master has fallen behind the log, and loads the cell again")
		}
		if r, err = m.loadReplica(); err != nil {
			return err
		}
	}
}

// keepCurrent is the one publisher to the view: by leading while this member leads Raft, and else by following the log.
func (r *replica) keepCurrent(ctx context.Context) error {
	for ctx.Err() == nil {
		reign := r.member.Reign()
		during, end := within(ctx, reign)
		var err error
		if reign.Mine && !r.leaving.Load() {
			err = r.lead(during)
		} else {
			err = r.member.Follow(during, r.sequence(), r.publish)
		}
		if _, newer := errors.AsType[*store.FormatError](err); newer || errors.Is(err, store.ErrTrimmed) {
			end()
			return err
		}
		// A commit fails a moment before the change of leader that caused it shows.
		if pause(during, 5*retryPause) && !r.leaving.Load() {
			r.log.Warn("the master lost its hold on the store, and takes it again", "error", err)
		}
		end()
	}
	return ctx.Err()
}

func (r *replica) sequence() uint64 { return r.view.Head().Position.Sequence }

// publish shows a commit from the log.
func (r *replica) publish(head store.Head, changes *state.Changes) error {
	var meta *state.Meta
	r.view.Read(func(c *state.Cell) { meta = c.Meta() })
	for i := 0; meta == nil && i < len(changes.Records); i++ { // The cell is being founded.
		meta = changes.Records[i].GetMeta()
	}
	r.view.Publish(changes, position(meta, head))
	return nil
}

// awaitLeader waits out an election, but not an outage.
func (m *Master) awaitLeader(ctx context.Context) (*store.Reign, error) {
	for {
		reign := m.member.Reign()
		if reign.Leader != 0 {
			return reign, nil
		}
		select {
		case <-reign.Over.Done():
		case <-time.After(time.Until(reign.Since.Add(leaderPatience))):
			return nil, errNoLeader
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// barrier returns once the view holds every write that was acknowledged before the call.
func (r *replica) barrier(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.over, func() { cancel(errNotLeading) })()
	for {
		reign, err := r.awaitLeader(ctx)
		if err != nil {
			return err
		}
		// Raft answers a lone leader's read at once, though after a crash it has yet to commit the end of its log. A takeover does that.
		if r.member.Roster().Alone() {
			r.awaitTerm(ctx, reign)
		}
		during, end := within(ctx, reign)
		head, err := r.member.Head(during)
		if t := r.term.Load(); err == nil && t != nil && head.Epoch > t.writer.Epoch() {
			t.end(store.ErrDeposed) // By a master that had not yet heard of the election. The view would wait for ever.
		}
		if err == nil {
			err = r.catchUp(during, head.Sequence)
		}
		if errors.Is(err, errBehind) {
			end()
			return err
		}
		reignEnded := err != nil && !pause(during, 5*retryPause)
		switch end(); {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !reignEnded:
			return errNoLeader
		}
	}
}

// catchUp gives up on a view that is far behind or stuck, so that the caller can try another master.
func (r *replica) catchUp(ctx context.Context, sequence uint64) error {
	if r.sequence() >= sequence {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, leaderPatience, errBehind)
	defer cancel()
	return r.view.Await(ctx, sequence)
}

// awaitTerm returns nil unless the replica leads, or comes to during the reign.
func (r *replica) awaitTerm(ctx context.Context, reign *store.Reign) *term {
	for reign.Mine {
		began := *r.termBegan.Load()
		if t := r.term.Load(); t != nil && t.over.Err() == nil {
			return t
		}
		select {
		case <-began:
		case <-reign.Over.Done():
			return nil
		case <-r.over.Done():
			return nil
		case <-ctx.Done():
			return nil
		}
	}
	return nil
}

// within returns a context that also ends with a reign.
func within(ctx context.Context, reign *store.Reign) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(reign.Over, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
