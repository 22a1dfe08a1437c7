package store

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// A compaction walks every key, so it waits until this much has been written.
	bytesPerCompaction = 64 << 20
	// revisionOverhead is about what etcd spends on a write besides its value, in its file and its index.
	revisionOverhead = 256
)

// TrimOutbox drops the events up to a sequence, which the history now holds. It is safe beside Commit.
func (w *Writer) TrimOutbox(ctx context.Context, through uint64) error {
	_, err := w.client.Delete(ctx, outboxPrefix, clientv3.WithRange(numbered(outboxPrefix, through+1)))
	return err
}

// Compact lets etcd reuse the space of overwritten values, if there are enough of them. It is safe beside Commit.
func (w *Writer) Compact(ctx context.Context) error {
	if w.uncompacted.Load() < bytesPerCompaction {
		return nil
	}
	w.uncompacted.Store(0)
	head, err := w.client.Get(ctx, headKey)
	if err == nil {
		_, err = w.client.Compact(ctx, head.Header.Revision)
	}
	return err
}
