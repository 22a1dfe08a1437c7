package store

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
)

// Peer is a member of the cluster.
type Peer struct {
	ID uint64
	// Address is the HOST:PORT of its peer port.
	Address string
	// A Learner gets every commit, and has no vote.
	Learner bool
}

// Roster is the members as this one knows them, by id.
type Roster struct {
	Self  uint64
	Peers []Peer
	// Changed is closed when there is a newer roster.
	Changed chan struct{}
}

// Roster returns the present one.
func (m *Member) Roster() *Roster { return m.roster.Load() }

// Refresh is Roster with every change that etcd has applied.
func (m *Member) Refresh() *Roster {
	m.observe()
	return m.Roster()
}

// Find reports false if there is no such member.
func (r *Roster) Find(id uint64) (Peer, bool) {
	if i := slices.IndexFunc(r.Peers, func(p Peer) bool { return p.ID == id }); i >= 0 {
		return r.Peers[i], true
	}
	return Peer{}, false
}

// Voters returns the members that are not learners.
func (r *Roster) Voters() []Peer {
	return slices.DeleteFunc(slices.Clone(r.Peers), func(p Peer) bool { return p.Learner })
}

// Majority returns how many voters make one.
func (r *Roster) Majority() int { return len(r.Voters())/2 + 1 }

// Alone reports whether this member is the only voter.
func (r *Roster) Alone() bool {
	voters := r.Voters()
	return len(voters) == 1 && voters[0].ID == r.Self
}

func (m *Member) observeRoster() {
	next := &Roster{Self: m.ID(), Changed: make(chan struct{})}
	for _, member := range m.etcd.Server.Cluster().Members() {
		if address, err := url.Parse(member.PeerURLs[0]); err == nil {
			next.Peers = append(next.Peers, Peer{ID: uint64(member.ID), Address: address.Host, Learner: member.IsLearner})
		}
	}
	if old := m.roster.Load(); old == nil {
		m.roster.Store(next)
	} else if !slices.Equal(old.Peers, next.Peers) {
		m.roster.Store(next)
		close(old.Changed)
	}
}

// AddLearner makes room for a member that has yet to start.
func (m *Member) AddLearner(ctx context.Context, address string) error {
	// A new cluster may take seconds to record its version, and until then a learner that starts finds it incompatible.
	for m.etcd.Server.ClusterVersion() == nil {
		select {
		case <-time.After(observeInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	learner := membership.NewMemberAsLearner("", types.URLs{peerURL(address)}, time.Now().String(), nil)
	return m.reconfigure(ctx, uint64(learner.ID), func(_ Peer, listed bool) bool { return listed },
		func(ctx context.Context) ([]*membership.Member, error) { return m.etcd.Server.AddMember(ctx, *learner) })
}

// Promote gives a learner its vote. It fails until the learner has nearly caught up.
func (m *Member) Promote(ctx context.Context, id uint64) error {
	return m.reconfigure(ctx, id, func(p Peer, listed bool) bool { return listed && !p.Learner },
		func(ctx context.Context) ([]*membership.Member, error) { return m.etcd.Server.PromoteMember(ctx, id) })
}

// Remove takes a member out for good, even if that leaves no majority running.
func (m *Member) Remove(ctx context.Context, id uint64) error {
	return m.reconfigure(ctx, id, func(_ Peer, listed bool) bool { return !listed },
		func(ctx context.Context) ([]*membership.Member, error) { return m.etcd.Server.RemoveMember(ctx, id) })
}

// Announce tells the others this member's address, if it has moved. It can, because it dials them.
func (m *Member) Announce(ctx context.Context) error {
	return m.reconfigure(ctx, m.ID(), func(p Peer, listed bool) bool { return !listed || p.Address == m.address },
		func(ctx context.Context) ([]*membership.Member, error) {
			moved := membership.RaftAttributes{PeerURLs: []string{new(peerURL(m.address)).String()}}
			self, _ := m.Roster().Find(m.ID())
			moved.IsLearner = self.Learner
			return m.etcd.Server.UpdateMember(ctx, membership.Member{ID: m.etcd.Server.MemberID(), RaftAttributes: moved})
		})
}

// reconfigure proposes a change until one member is as done wants it. Raft drops, with
// no word, a change that is proposed while it has not applied all that came before.
func (m *Member) reconfigure(ctx context.Context, id uint64, done func(p Peer, listed bool) bool, propose func(context.Context) ([]*membership.Member, error)) (err error) {
	m.reconfiguring.Lock()
	defer m.reconfiguring.Unlock()
	timedOut := true
	for patience := 50 * time.Millisecond; ; patience *= 2 {
		if done(m.Refresh().Find(id)) {
			return nil
		} else if !timedOut || ctx.Err() != nil || patience > 2*time.Second {
			return cmp.Or(err, ctx.Err())
		}
		attempt, cancel := context.WithTimeout(ctx, patience)
		_, err = propose(attempt)
		timedOut = attempt.Err() != nil
		cancel()
	}
}
