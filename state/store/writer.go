package store

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"borgcell/state"
)

// ErrDeposed means that another writer has taken over.
var ErrDeposed = errors.New("another master has taken over the cell")

// keyOverhead is about what etcd spends on a key besides its value, in its file and its index.
const keyOverhead = 256

// Writer is the right to change the cell, for one epoch. After any error from
// Commit the outcome is unknown: drop the writer and what it has not published, and take over anew.
type Writer struct {
	member *Member
	client clientv3.KV
	epoch  uint64
	// head belongs to Commit's goroutine.
	head      Head
	partBytes int
	// logged is about how much has been written since the checkpoint.
	logged atomic.Int64

	// annexRoom is how much WriteAnnex, whose goroutine it belongs to, may write before it compacts.
	annexRoom int

	// The rest belongs to the goroutine that makes checkpoints.
	base, trimmed               uint64
	checkpointBytes, lastLogged int64
}

// TakeOver begins a new epoch, which fences off every earlier writer.
func (m *Member) TakeOver(ctx context.Context) (*Writer, error) {
	stored, err := m.summarize(ctx)
	if err != nil {
		return nil, err
	}
	head := Head{stored.head.Epoch + 1, stored.head.Sequence + 1}
	entry, err := proto.Marshal(&Entry{Epoch: head.Epoch})
	if err != nil {
		return nil, err
	}
	swapped, err := m.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(headKey), "=", stored.headRevision)).Then(
		clientv3.OpPut(headKey, head.encode()),
		clientv3.OpPut(formatKey, strconv.Itoa(Format)),
		clientv3.OpPut(numbered(logPrefix, head.Sequence, 0), string(entry)),
		deleteRange(numbered(logPrefix, head.Sequence, 1), numbered(logPrefix, math.MaxUint64)), // A large commit that was cut short.
	).Commit()
	if err != nil {
		return nil, err
	}
	if !swapped.Succeeded {
		return nil, ErrDeposed
	}
	w := &Writer{member: m, client: m.client, epoch: head.Epoch, head: head, partBytes: partBytes, annexRoom: annexWaste / 16, base: stored.base.Sequence}
	if head.Sequence > w.base+1 {
		w.logged.Store(minLogBytes) // What earlier writers left is unknown.
	}
	return w, nil
}

// Head returns the last commit. It is not safe beside Commit.
func (w *Writer) Head() Head { return w.head }

// Epoch returns the writer's epoch.
func (w *Writer) Epoch() uint64 { return w.epoch }

// Confirm is a linearizable read that fails if the writer has been deposed.
func (w *Writer) Confirm(ctx context.Context) error {
	head, err := w.member.Head(ctx)
	if err == nil && head.Epoch != w.epoch {
		return ErrDeposed
	}
	return err
}

// Commit makes changes durable under the next sequence, all or nothing. A large
// commit takes a transaction for each part, and counts only once the last has moved the head.
func (w *Writer) Commit(ctx context.Context, changes *state.Changes) error {
	stored := &state.Changes{Records: slices.DeleteFunc(slices.Clone(changes.Records), (*state.Record).Soft), Events: changes.Events}
	rest, err := proto.Marshal(&Entry{Epoch: w.epoch, Changes: stored})
	if err != nil {
		return err
	}
	w.logged.Add(int64(len(rest) + 2*keyOverhead))
	next := Head{w.epoch, w.head.Sequence + 1}
	for part := uint64(0); len(rest) > 0; part++ {
		size := min(len(rest), w.partBytes)
		ops := []clientv3.Op{clientv3.OpPut(numbered(logPrefix, next.Sequence, part), string(rest[:size]))}
		if rest = rest[size:]; len(rest) == 0 {
			ops = append(ops, clientv3.OpPut(headKey, next.encode()))
		}
		if err := w.write(ctx, clientv3.Compare(clientv3.Value(headKey), "=", w.head.encode()), ops...); err != nil {
			return err
		}
	}
	w.head = next
	return nil
}

func (w *Writer) write(ctx context.Context, fence clientv3.Cmp, ops ...clientv3.Op) error {
	result, err := w.client.Txn(ctx).If(fence).Then(ops...).Commit()
	if err == nil && !result.Succeeded {
		return ErrDeposed
	}
	return err
}
