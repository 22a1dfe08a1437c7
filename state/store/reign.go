package store

import (
	"context"
	"time"
)

// etcd tells of a new leader, but neither of the loss of one nor of changes in membership.
const observeInterval = 50 * time.Millisecond

// Reign is a time during which this member takes one member, or none, for Raft's leader.
type Reign struct {
	// Leader is zero for none.
	Leader uint64
	Mine   bool
	Since  time.Time
	// Over ends with the reign.
	Over context.Context

	end context.CancelFunc
}

// Reign returns the present one.
func (m *Member) Reign() *Reign { return m.reign.Load() }

func (m *Member) keepObserving() {
	ticker := time.NewTicker(observeInterval)
	defer ticker.Stop()
	for {
		elected := m.etcd.Server.LeaderChangedNotify()
		m.observe()
		select {
		case <-elected:
		case <-ticker.C:
		case <-m.Stopped():
			return
		}
	}
}

func (m *Member) observe() {
	m.observing.Lock()
	defer m.observing.Unlock()
	m.observeRoster()
	leader, old := m.etcd.Server.Lead(), m.reign.Load()
	if old != nil && old.Leader == leader {
		return
	}
	next := &Reign{Leader: leader, Mine: leader == m.ID(), Since: time.Now()}
	next.Over, next.end = context.WithCancel(context.Background())
	if m.reign.Store(next); old != nil {
		old.end()
	}
}

// HandOver makes another voter the leader, and returns once this member no longer is.
func (m *Member) HandOver(ctx context.Context, to uint64) error {
	reign := m.Reign()
	if !reign.Mine {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(reign.Over, cancel)()
	if err := m.etcd.Server.MoveLeader(ctx, m.ID(), to); reign.Over.Err() == nil {
		return err
	}
	return nil
}
