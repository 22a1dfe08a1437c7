package store

import (
	"context"
	"math"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"borgcell/state"
)

// minLogBytes keeps a small cell from making checkpoints all the time.
const minLogBytes = 16 << 20

// CheckpointDue reports whether the log has outgrown the checkpoint. So checkpoints at most double what is written, and
// a restart reads at most twice the cell. One is due much sooner if nothing was written since the last call, as it then delays nobody.
func (w *Writer) CheckpointDue() bool {
	logged, enough := w.logged.Load(), w.checkpointBytes
	if logged == w.lastLogged {
		enough /= 8
	}
	w.lastLogged = logged
	return logged >= max(minLogBytes, enough)
}

// Checkpoint stores the cell's records as they were at a commit, in place of the log up to there. It is safe beside Commit.
func (w *Writer) Checkpoint(ctx context.Context, records []*state.Record, at Head) error {
	if at.Sequence <= w.base {
		return nil
	}
	logged := w.logged.Load()
	size, err := writeCheckpoint(records, at, w.partBytes, func(ops ...clientv3.Op) error { return w.writeInEpoch(ctx, ops...) })
	if err == nil {
		w.base, w.checkpointBytes = at.Sequence, size
		w.logged.Add(-logged)
	}
	return err
}

// writeCheckpoint leaves the old checkpoint in force until its last write.
func writeCheckpoint(records []*state.Record, at Head, partBytes int, write func(...clientv3.Op) error) (size int64, err error) {
	var part uint64
	var value []byte
	one := &state.Changes{Records: make([]*state.Record, 1)}
	for i, record := range records {
		if one.Records[0] = record; !record.Soft() { // Messages that follow each other read as one.
			if value, err = (proto.MarshalOptions{}).MarshalAppend(value, one); err != nil {
				return 0, err
			}
		}
		if len(value) >= partBytes || i == len(records)-1 {
			if err := write(clientv3.OpPut(numbered(checkpointPrefix, at.Sequence, part), string(value))); err != nil {
				return 0, err
			}
			size, part, value = size+int64(len(value)), part+1, value[:0]
		}
	}
	return size, write(
		clientv3.OpPut(baseKey, at.encode()),
		deleteRange(checkpointPrefix, numbered(checkpointPrefix, at.Sequence)),
		deleteRange(numbered(checkpointPrefix, at.Sequence, part), numbered(checkpointPrefix, math.MaxUint64)),
	)
}

// Trim drops the commits that the checkpoint holds, but none after recorded, since
// the log is also the history's outbox. It lets etcd reuse their space. It is safe beside Commit.
func (w *Writer) Trim(ctx context.Context, recorded uint64) error {
	through := min(w.base, recorded)
	if through <= w.trimmed {
		return nil
	}
	if err := w.writeInEpoch(ctx, deleteRange(logPrefix, numbered(logPrefix, through+1))); err != nil {
		return err
	}
	now, err := w.client.Get(ctx, headKey)
	if err != nil {
		return err
	}
	w.trimmed = through
	return w.member.compact(ctx, now.Header.Revision)
}

// Trimmed returns the last commit that this writer has dropped from the log.
func (w *Writer) Trimmed() uint64 { return w.trimmed }

func (w *Writer) writeInEpoch(ctx context.Context, ops ...clientv3.Op) error {
	return w.write(ctx, clientv3.Compare(clientv3.Value(headKey), "<", Head{Epoch: w.epoch + 1}.encode()), ops...)
}
