package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"borgcell/state"
)

// Create makes dir the only member of a new cluster, whose cell is the records. Its next commit follows sequence, which is not zero.
func Create(ctx context.Context, dir string, records []*state.Record, sequence uint64) error {
	m, err := Open(ctx, Config{Dir: dir})
	if err != nil {
		return err
	}
	defer m.Close()
	write := func(ops ...clientv3.Op) error {
		_, err := m.client.Txn(ctx).Then(ops...).Commit()
		return err
	}
	at := Head{Sequence: sequence}
	if _, err := writeCheckpoint(records, at, partBytes, write); err != nil {
		return err
	}
	return write(clientv3.OpPut(headKey, at.encode()), clientv3.OpPut(formatKey, strconv.Itoa(Format)))
}

// Salvage reads the cell out of a stopped member's folder, with no majority. It works on a copy
// in scratch, which it removes. It also delivers the commits after a sequence that are still in the log.
func Salvage(ctx context.Context, dir, scratch string, after uint64, deliver Deliver) (*state.Cell, Head, error) {
	defer os.RemoveAll(scratch)
	if err := errors.Join(os.Mkdir(scratch, 0o700), os.CopyFS(scratch, os.DirFS(dir))); err != nil {
		return nil, Head{}, err
	}
	if err := commitAll(datadir.ToWALDir(scratch)); err != nil {
		return nil, Head{}, fmt.Errorf("reading the log in %s: %w", dir, err)
	}
	m, err := Open(ctx, Config{Dir: scratch, secede: true})
	if err != nil {
		return nil, Head{}, err
	}
	defer m.Close()
	loaded, head, err := m.Load(ctx)
	if err != nil {
		return nil, Head{}, err
	}
	if err = m.Replay(ctx, after, head.Sequence, deliver); errors.Is(err, ErrTrimmed) {
		var stored summary
		if stored, err = m.summarize(ctx); err == nil {
			err = m.Replay(ctx, stored.base.Sequence, head.Sequence, deliver)
		}
	}
	return loaded, head, err
}

// commitAll marks all of a Raft log as committed. A member hears that an entry is only after the
// write has been acknowledged, and etcd drops the rest when it secedes. None was ever refused, so all may count.
func commitAll(dir string) error {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil || len(snapshots) == 0 {
		return err
	}
	_ = wal.Repair(zap.NewNop(), dir) // It cuts off a torn last write. Reading tells of worse.
	log, err := wal.Open(zap.NewNop(), dir, snapshots[len(snapshots)-1])
	if err != nil {
		return err
	}
	_, standing, entries, err := log.ReadAll()
	if err == nil && len(entries) > 0 {
		standing.Commit = entries[len(entries)-1].Index
		err = log.Save(standing, nil)
	}
	return errors.Join(err, log.Close())
}
