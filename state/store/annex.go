package store

import (
	"context"
	"iter"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// The annex holds keys that every master reads and no decision does. They are not in the log, the feed or backups.
const annexPrefix = "annex/"

const (
	// opsPerWrite is etcd's limit.
	opsPerWrite = 128
	// bytesPerWrite keeps commits from waiting, and the hundreds of entries that Raft holds in memory small.
	bytesPerWrite = 32 << 10
	// annexWaste is how much is written between compactions. A cell whose log stands still has no others.
	annexWaste = 16 << 20
)

// ReadAnnex yields the keys from one up to another, as this member has them.
func (m *Member) ReadAnnex(ctx context.Context, from, to string) (iter.Seq2[string, []byte], error) {
	found, err := m.client.Get(ctx, annexPrefix+from, clientv3.WithRange(annexPrefix+to), clientv3.WithSerializable())
	return func(yield func(string, []byte) bool) {
		for _, entry := range found.Kvs {
			if !yield(string(entry.Key[len(annexPrefix):]), entry.Value) {
				return
			}
		}
	}, err
}

// WriteAnnex sets keys, and deletes those whose value is nil, in order. A failure may leave the first few changed. It is safe beside Commit.
func (w *Writer) WriteAnnex(ctx context.Context, changes iter.Seq2[string, []byte]) error {
	var ops []clientv3.Op
	inBatch, size := map[string]bool{}, 0
	flush := func() error {
		err := w.writeInEpoch(ctx, ops...)
		ops, inBatch, size = nil, map[string]bool{}, 0
		return err
	}
	for key, value := range changes {
		if inBatch[key] || len(ops) == opsPerWrite || size >= bytesPerWrite { // etcd takes a key only once in a transaction.
			if err := flush(); err != nil {
				return err
			}
		}
		op := clientv3.OpDelete(annexPrefix + key)
		if value != nil {
			op = clientv3.OpPut(annexPrefix+key, string(value))
		}
		ops, inBatch[key], size = append(ops, op), true, size+len(value)
		w.annexRoom -= len(value) + keyOverhead
	}
	if err := flush(); err != nil || w.annexRoom > 0 {
		return err
	}
	now, err := w.client.Get(ctx, headKey)
	if err != nil {
		return err
	}
	w.annexRoom = annexWaste
	return w.member.compact(ctx, now.Header.Revision)
}
