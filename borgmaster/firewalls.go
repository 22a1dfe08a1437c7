package borgmaster

import (
	"context"
	"net"
	"slices"
	"time"

	"borgcell/cell/api"
	"borgcell/state/store"
)

// This file finds firewalls between masters before a failure does. Raft works
// while the leader alone can be dialled, and then stops with the leader.

const (
	portInterval = 2 * time.Second
	// unheardAfter is how long a follower may go without a word from the leader.
	unheardAfter = 10 * time.Second
)

// reaches reports whether a master's port for Raft is open to this one.
func reaches(ctx context.Context, peer store.Peer) bool {
	connection, err := (&net.Dialer{Timeout: briefTimeout}).DialContext(ctx, "tcp", peer.Address)
	return err == nil && connection.Close() == nil
}

func (m *Master) checkPorts() {
	for told := false; pause(m.alive, portInterval); {
		var unreached []uint64
		for _, peer := range m.member.Roster().Peers {
			if peer.ID != m.member.ID() && !reaches(m.alive, peer) {
				unreached = append(unreached, peer.ID)
			}
		}
		m.cannotReach.Store(&unreached)
		unheard := m.unheard()
		if unheard && !told {
			m.log.Error("the leader does not reach this master: is its address right, and its port open?", "address", m.Address())
		}
		told = unheard
	}
}

// unheard reports whether the cell has long had a leader that has not called this master.
func (m *Master) unheard() bool {
	reign, briefed := m.member.Reign(), m.briefed.Load()
	return !reign.Mine && reign.Leader != 0 && time.Since(reign.Since) > unheardAfter && (briefed == nil || time.Since(*briefed) > unheardAfter)
}

// outOfReach says why the other masters cannot count on this one, or returns "".
func (r *replica) outOfReach() string {
	switch {
	case !r.member.Reign().Mine && r.briefed.Load() == nil || r.unheard():
		return "the leader cannot reach this master at " + r.Address()
	case slices.Contains(r.shard.Assignment().WalledOff, r.member.ID()):
		return "other masters cannot reach this one at " + api.ShiftPort(r.Address(), peerPort)
	}
	return ""
}
