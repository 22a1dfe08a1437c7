package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"borgcell/state"
)

// ErrTrimmed means that the log no longer goes back that far.
var ErrTrimmed = errors.New("the log has been trimmed")

const (
	commitsPerRead = 256
	partsPerRead   = 16
)

// Deliver takes one commit of the log.
type Deliver func(Head, *state.Changes) error

// Head returns a commit no older than any that has been acknowledged. It needs a majority; etcd batches concurrent calls.
func (m *Member) Head(ctx context.Context) (Head, error) {
	stored, err := m.client.Get(ctx, headKey)
	if err != nil {
		return Head{}, err
	}
	return decodeHead(stored.Kvs)
}

// summary is the small keys, as this member has them.
type summary struct {
	head, base             Head
	revision, headRevision int64
}

func (m *Member) summarize(ctx context.Context, options ...clientv3.OpOption) (summary, error) {
	stored, err := m.client.Txn(ctx).Then(clientv3.OpGet(formatKey, options...), clientv3.OpGet(headKey, options...), clientv3.OpGet(baseKey, options...)).Commit()
	if err != nil {
		return summary{}, err
	}
	format, head, base := stored.Responses[0].GetResponseRange().Kvs, stored.Responses[1].GetResponseRange().Kvs, stored.Responses[2].GetResponseRange().Kvs
	s := summary{revision: stored.Header.Revision}
	if err := checkFormat(format); err != nil || len(head) == 0 {
		return s, err
	}
	s.headRevision = head[0].ModRevision
	if s.head, err = decodeHead(head); err == nil {
		s.base, err = decodeHead(base)
	}
	return s, err
}

// Load reads the whole cell as this member has it, which needs no majority.
func (m *Member) Load(ctx context.Context) (*state.Cell, Head, error) {
	for {
		loaded, head, err := m.load(ctx)
		if !errors.Is(err, rpctypes.ErrCompacted) {
			return loaded, head, err
		}
	}
}

func (m *Member) load(ctx context.Context) (*state.Cell, Head, error) {
	stored, err := m.summarize(ctx, clientv3.WithSerializable())
	if err != nil {
		return nil, Head{}, err
	}
	loaded := state.New()
	apply := func(_ Head, changes *state.Changes) error {
		for _, record := range changes.GetRecords() {
			loaded.Apply(record)
		}
		return nil
	}
	for part, more := uint64(0), stored.base.Sequence > 0; more; part += partsPerRead {
		page, err := m.client.Get(ctx, numbered(checkpointPrefix, stored.base.Sequence, part), clientv3.WithSerializable(), clientv3.WithRev(stored.revision),
			clientv3.WithRange(numbered(checkpointPrefix, stored.base.Sequence, part+partsPerRead)))
		if err != nil {
			return nil, Head{}, err
		}
		for _, entry := range page.Kvs {
			var records state.Changes
			if err := proto.Unmarshal(entry.Value, &records); err != nil {
				return nil, Head{}, fmt.Errorf("the checkpoint is damaged: %w", err)
			}
			_ = apply(stored.base, &records)
		}
		more = len(page.Kvs) == partsPerRead
	}
	return loaded, stored.head, m.replay(ctx, stored.base.Sequence, stored.head.Sequence, stored.revision, apply)
}

// Replay delivers in order the commits after one sequence, through another that this member has.
func (m *Member) Replay(ctx context.Context, after, through uint64, deliver Deliver) error {
	return m.replay(ctx, after, through, 0, deliver)
}

func (m *Member) replay(ctx context.Context, after, through uint64, revision int64, deliver Deliver) error {
	for after < through {
		last := min(after+commitsPerRead, through)
		page, err := m.client.Get(ctx, numbered(logPrefix, after+1), clientv3.WithRange(numbered(logPrefix, last+1)), clientv3.WithSerializable(), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		for parts := page.Kvs; after < last; after++ {
			var whole []byte
			found := false
			for ; len(parts) > 0 && binary.BigEndian.Uint64(parts[0].Key[len(logPrefix):]) == after+1; parts = parts[1:] {
				whole, found = append(whole, parts[0].Value...), true
			}
			if !found {
				return ErrTrimmed
			}
			entry := &Entry{Changes: &state.Changes{}}
			if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(whole, entry); err != nil {
				return fmt.Errorf("commit %d is damaged: %w", after+1, err)
			}
			if err := deliver(Head{entry.Epoch, after + 1}, entry.Changes); err != nil {
				return err
			}
		}
	}
	return nil
}

// Follow delivers the commits after a sequence as this member gets them, until ctx ends.
func (m *Member) Follow(ctx context.Context, after uint64, deliver Deliver) error {
	for ctx.Err() == nil {
		if err := m.watch(ctx, &after, deliver); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// watch returns nil when etcd ends the watch, as it does on a member that has to catch up from a snapshot.
func (m *Member) watch(ctx context.Context, after *uint64, deliver Deliver) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The first answer says that the watch is set, so that no move can fall between it and the first read.
	moves := m.client.Watch(ctx, headKey, clientv3.WithCreatedNotify())
	for move := range moves {
		if move.Canceled {
			break
		}
		stored, err := m.summarize(ctx, clientv3.WithSerializable())
		// etcd tells of a write just before it can be read, and in an idle cell no later one would make up for missing it.
		for err == nil && ctx.Err() == nil && stored.revision < move.Header.Revision {
			time.Sleep(100 * time.Microsecond)
			stored, err = m.summarize(ctx, clientv3.WithSerializable())
		}
		if err == nil {
			err = m.Replay(ctx, *after, stored.head.Sequence, deliver)
		}
		if err != nil {
			return err
		}
		*after = max(*after, stored.head.Sequence)
	}
	return nil
}
