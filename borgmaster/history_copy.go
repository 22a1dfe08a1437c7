package borgmaster

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
	"borgcell/state/store"
)

const syncInterval = time.Second

// These kinds of event go with no change to the cell's records.
const execEvent, backupEvent, packageEvent = "exec", "backup", "package"

// recordHistory copies each commit's events to this master's history.
func (r *replica) recordHistory(ctx context.Context) error {
	if r.view.Head().Position.Sequence < r.history.Sequence() || !r.member.Roster().Alone() {
		if err := r.awaitCurrent(ctx); err != nil { // etcd is replaying its log, or is behind the others.
			return err
		}
	}
	// The feed is held only once little is missing, since all that follows stays in memory meanwhile.
	if err := r.fillHistory(ctx, r.sequence()); err != nil {
		return err
	}
	seen := r.view.Head()
	if err := r.fillHistory(ctx, seen.Position.Sequence); err != nil {
		return err
	}
	r.hasHistory.Store(true)
	syncing := time.NewTicker(syncInterval)
	defer syncing.Stop()
	for {
		var err error
		select {
		case <-seen.Followed():
			if seen = seen.Next(); seen.Position.Sequence > r.history.Sequence() {
				err = r.history.Append(seen.Position.Sequence, seen.Events)
			}
		case <-syncing.C:
			err = r.history.Sync()
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// fillHistory takes what is missing from etcd's log, or if that has been trimmed from the other masters.
func (r *replica) fillHistory(ctx context.Context, through uint64) error {
	for {
		err := r.member.Replay(ctx, r.history.Sequence(), through, func(head store.Head, changes *state.Changes) error {
			return r.history.Append(head.Sequence, changes.Events)
		})
		if !errors.Is(err, store.ErrTrimmed) {
			return err
		}
		before, allAnswered := r.history.Sequence(), true
		for _, id := range r.liveFirst() {
			if r.history.Sequence() == before && r.copyHistory(ctx, id, through) != nil {
				allAnswered = false
			}
		}
		switch {
		case r.history.Sequence() > before:
		case allAnswered:
			r.log.Error("no master has this part of the history, so its events are lost", "after", before, "through", through)
			return r.history.Append(through, nil)
		case !pause(ctx, time.Second):
			return ctx.Err()
		}
	}
}

func (r *replica) copyHistory(ctx context.Context, from, through uint64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return r.peers.call(ctx, from, func(peer api.ReplicaClient) error {
		commits, err := peer.ReadHistory(ctx, &api.ReadHistoryRequest{After: r.history.Sequence(), Through: through})
		if err != nil {
			return err
		}
		return receiveAll(commits, func(commit *api.CommitEvents) error {
			if commit.Sequence <= r.history.Sequence() {
				return nil
			}
			return r.history.Append(commit.Sequence, commit.Events)
		})
	})
}

// recordEvent has the leader commit an event that goes with no change.
func (r *replica) recordEvent(ctx context.Context, event *cell.Event) error {
	reign, err := r.awaitLeader(ctx)
	if err != nil {
		return err
	}
	if !reign.Mine {
		return r.peers.callLeader(ctx, reign, func(ctx context.Context, leader grpc.ClientConnInterface) error {
			_, err := api.NewReplicaClient(leader).RecordEvent(ctx, event)
			return err
		})
	}
	if t := r.awaitTerm(ctx, reign); t != nil {
		return t.recordEvent(ctx, event)
	}
	return errNotLeading
}

func (t *term) recordEvent(ctx context.Context, event *cell.Event) error {
	return t.do(ctx, event.Actor, func(tx *state.Tx) error {
		tx.Note(event)
		return nil
	})
}

func (replicaAPI) RecordEvent(ctx context.Context, event *cell.Event) (*api.RecordEventReply, error) {
	if !slices.Contains([]string{execEvent, backupEvent, packageEvent}, event.Kind) {
		return nil, status.Error(codes.InvalidArgument, "every other kind of event comes with a change to the cell")
	}
	return &api.RecordEventReply{}, callOf(ctx).term.recordEvent(ctx, event)
}
