package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
	"borgcell/state"
)

// ErrDeposed means that another writer has taken over.
var ErrDeposed = errors.New("another master has taken over the cell")

const (
	maxChunkBytes = 4 << 20
	// writeOverhead is what etcd's encoding adds to a key and its value.
	writeOverhead  = 16
	eventsPerWrite = 1024
)

// Writer is the right to change the cell, for one epoch. After any error from
// Commit the outcome is unknown: drop the writer and all memory, and take over anew.
type Writer struct {
	client *clientv3.Client
	epoch  uint64
	// head is the position of the last commit, without its incarnation. Only Commit uses it.
	head       *api.Position
	chunkBytes int
	// uncompacted counts the bytes written since the last compaction.
	uncompacted atomic.Int64
}

// TakeOver begins a new epoch, which fences off every earlier writer.
func (m *Member) TakeOver(ctx context.Context) (*Writer, error) {
	stored, err := m.client.Txn(ctx).Then(clientv3.OpGet(formatKey), clientv3.OpGet(headKey)).Commit()
	if err != nil {
		return nil, err
	}
	if format := stored.Responses[0].GetResponseRange().Kvs; len(format) > 0 && string(format[0].Value) != strconv.Itoa(Format) {
		return nil, fmt.Errorf("the cell is stored in format %s, and this borgmaster reads format %d: use a newer one", format[0].Value, Format)
	}
	head, revision := &api.Position{}, int64(0)
	if found := stored.Responses[1].GetResponseRange().Kvs; len(found) > 0 {
		if head, err = decodeHead(found[0].Value); err != nil {
			return nil, err
		}
		revision = found[0].ModRevision
	}
	head.Epoch++
	swapped, err := m.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(headKey), "=", revision)).
		Then(clientv3.OpPut(headKey, encodeHead(head)), clientv3.OpPut(formatKey, strconv.Itoa(Format))).Commit()
	if err != nil {
		return nil, err
	}
	if !swapped.Succeeded {
		return nil, ErrDeposed
	}
	w := &Writer{client: m.client, epoch: head.Epoch, head: head, chunkBytes: maxChunkBytes}
	w.uncompacted.Store(bytesPerCompaction) // What earlier writers left is unknown.
	return w, w.recoverStaged(ctx)
}

// Head returns the epoch and the sequence of the last commit.
func (w *Writer) Head() (epoch, sequence uint64) { return w.epoch, w.head.Sequence }

// Confirm is a linearizable read that fails if the writer has been deposed. etcd batches concurrent ones.
func (w *Writer) Confirm(ctx context.Context) error {
	stored, err := w.client.Get(ctx, headKey)
	if err != nil {
		return err
	}
	head, err := decodeHead(stored.Kvs[0].Value)
	if err == nil && head.Epoch != w.epoch {
		return ErrDeposed
	}
	return err
}

// Commit makes changes durable under the next sequence, all or nothing.
func (w *Writer) Commit(ctx context.Context, changes *state.Changes) error {
	next := &api.Position{Epoch: w.epoch, Sequence: w.head.Sequence + 1}
	chunks, err := w.encode(changes, next.Sequence)
	if err != nil {
		return err
	}
	if len(chunks) == 1 {
		return w.advance(ctx, next, operations(chunks[0])...)
	}
	if err := w.stage(ctx, chunks); err != nil {
		return err
	}
	if err := w.advance(ctx, next, clientv3.OpPut(publishedKey, "")); err != nil {
		return err
	}
	return w.unpack(ctx, chunks)
}

func (w *Writer) encode(changes *state.Changes, sequence uint64) ([]*Chunk, error) {
	chunks, size := []*Chunk{{}}, 0
	add := func(key string, value []byte) {
		weight := len(key) + len(value) + writeOverhead
		if size += weight; size > w.chunkBytes && size > weight {
			chunks, size = append(chunks, &Chunk{}), weight
		}
		last := chunks[len(chunks)-1]
		last.Writes = append(last.Writes, &Write{Key: []byte(key), Value: value})
	}
	// etcd refuses a key twice in a transaction, and only the last value matters.
	written := make(map[string]struct{}, len(changes.Records))
	for _, record := range slices.Backward(changes.Records) {
		key := recordPrefix + record.Key()
		if _, ok := written[key]; ok || record.Soft() {
			continue
		}
		written[key] = struct{}{}
		var value []byte
		if !record.Deleted {
			var err error
			if value, err = proto.Marshal(record); err != nil {
				return nil, err
			}
		}
		add(key, value)
	}
	var part uint64
	for events := range slices.Chunk(changes.Events, eventsPerWrite) {
		value, err := proto.Marshal(&state.Changes{Events: events})
		if err != nil {
			return nil, err
		}
		add(numbered(outboxPrefix, sequence, part), value)
		part++
	}
	return chunks, nil
}

func operations(chunk *Chunk) []clientv3.Op {
	ops := make([]clientv3.Op, 0, len(chunk.Writes)+1)
	for _, write := range chunk.Writes {
		if len(write.Value) == 0 {
			ops = append(ops, clientv3.OpDelete(string(write.Key)))
		} else {
			ops = append(ops, clientv3.OpPut(string(write.Key), string(write.Value)))
		}
	}
	return ops
}

// fenced writes only if nobody else has since this writer last did.
func (w *Writer) fenced(ctx context.Context, ops ...clientv3.Op) error {
	result, err := w.client.Txn(ctx).If(clientv3.Compare(clientv3.Value(headKey), "=", encodeHead(w.head))).Then(ops...).Commit()
	if err != nil {
		return err
	}
	if !result.Succeeded {
		return ErrDeposed
	}
	for i := range ops {
		w.uncompacted.Add(int64(len(ops[i].ValueBytes()) + revisionOverhead))
	}
	return nil
}

func (w *Writer) advance(ctx context.Context, next *api.Position, ops ...clientv3.Op) error {
	if err := w.fenced(ctx, append(ops, clientv3.OpPut(headKey, encodeHead(next)))...); err != nil {
		return err
	}
	w.head = next
	return nil
}
