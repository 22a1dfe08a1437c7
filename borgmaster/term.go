package borgmaster

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/schedulers"
	"borgcell/state"
	"borgcell/state/store"
)

var errNotLeading = status.Error(codes.Unavailable, "the master is not leading the cell at present")

// term is one epoch of leadership and everything that lives only as long. A
// commit that fails may yet have happened, so it ends the term, and the next starts from etcd.
type term struct {
	*Master
	*committer
	shard *link.Shard
	// over ends with the term.
	over  context.Context
	parts *errgroup.Group
}

func (m *Master) beginTerm(ctx context.Context) (*term, error) {
	writer, err := m.member.TakeOver(ctx)
	if err != nil {
		return nil, err
	}
	loaded, err := writer.Load(ctx)
	if err == nil && loaded.Meta() == nil {
		err = m.found(ctx, loaded, writer)
	}
	if err == nil {
		err = m.catchUpHistory(ctx, writer)
	}
	if err != nil {
		return nil, err
	}
	t := &term{Master: m, committer: newCommitter(loaded, writer, m.meters)}
	t.shard = link.NewShard(link.Config{
		View: t.view, Keyring: m.keyring, Polls: m.meters.polls, Failures: m.meters.pollFailures,
		Commit: func(ctx context.Context, differences link.Differences) error { return t.do(ctx, "", differences.Apply) },
	})
	t.parts, t.over = errgroup.WithContext(ctx)
	start := t.view.Head()
	t.parts.Go(func() error { return t.recordHistory(t.over, &start) })
	t.parts.Go(func() error { return t.run(t.over) })
	t.parts.Go(func() error { return t.shard.Run(t.over) })
	t.parts.Go(func() error { return t.upkeep(t.over) })
	for _, policy := range []schedulers.Policy{schedulers.Service, schedulers.Batch} {
		t.parts.Go(func() error { return schedulers.Run(t.over, policy, t.view, t.claimsOf(policy)) })
	}
	return t, nil
}

func (m *Master) found(ctx context.Context, empty *state.Cell, writer *store.Writer) error {
	// The credentials are saved first: a cell whose only key was lost in a crash would be of no use.
	admin, err := m.folder.issueAdmin(m.Address())
	if err != nil {
		return err
	}
	tx := empty.Begin(time.Now())
	tx.Found(m.folder.settings.Cell, admin)
	return writer.Commit(ctx, tx.Commit())
}

// lead runs one term after another until ctx ends.
func (m *Master) lead(ctx context.Context, t *term) {
	for {
		err := t.parts.Wait()
		m.term.Store(nil)
		for t = nil; t == nil; t, err = m.beginTerm(ctx) {
			if ctx.Err() != nil {
				return
			}
			m.log.Error("the master stopped leading, and will take over again", "error", err)
			select {
			case <-m.member.Stopped():
				m.fail(errors.New("etcd has stopped"))
				return
			case <-time.After(time.Second):
			case <-ctx.Done():
				return
			}
		}
		m.term.Store(t)
	}
}

// read shows the cell to look, no older than any write that has been acknowledged.
func (t *term) read(ctx context.Context, look func(*state.Cell) error) (*state.Commit, error) {
	if t.writer.Confirm(ctx) != nil {
		return nil, errNotLeading
	}
	var err error
	head := t.view.Read(func(c *state.Cell) { err = look(c) })
	return head, err
}
