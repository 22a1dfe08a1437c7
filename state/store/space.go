package store

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// minWaste is more than the log and the checkpoints of a small cell take and give back all the time.
const minWaste = 128 << 20

func (m *Member) compact(ctx context.Context, revision int64) error {
	if _, err := m.client.Compact(ctx, revision, clientv3.WithCompactPhysical()); !errors.Is(err, rpctypes.ErrCompacted) {
		return err
	}
	return nil
}

// Space returns the size of etcd's file, and how much of it is in use.
func (m *Member) Space() (size, used int64) {
	backend := m.etcd.Server.Backend()
	return backend.Size(), backend.SizeInUse()
}

// Fragmented reports whether the file is much larger than the cell will soon need again.
func (m *Member) Fragmented() bool {
	size, used := m.Space()
	return size > 4*used+minWaste
}

// Defragment gives unused space back to the file system. The member does nothing else meanwhile.
func (m *Member) Defragment() error { return m.etcd.Server.Defragment() }
