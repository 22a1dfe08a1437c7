package borgmaster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/cell/api"
	"borgcell/cell/release"
	"borgcell/state/store"
)

const (
	briefInterval = 200 * time.Millisecond
	// briefTimeout is how long a follower may be silent before its machines go to the others.
	briefTimeout = 2 * time.Second
)

// followers is what a leader knows of the other masters, which it polls, and how it shares the machines among them.
type followers struct {
	term *term

	mu   sync.Mutex
	byID map[uint64]*follower
	// assignment is replaced, never changed. changed is closed when it is.
	assignment *api.Assignment
	changed    chan struct{}
}

type follower struct {
	// standing is nil until it has answered in this term.
	standing *api.Standing
	live     bool
	heard    time.Time
	// liveFrom is the first assignment since it was last silent. What it found out before may be its own fault.
	liveFrom uint64
}

// newFollowers counts on the last leader's word until it knows better, so that a change of leader moves no machine needlessly.
func newFollowers(t *term) *followers {
	f := &followers{term: t, byID: map[uint64]*follower{}, changed: make(chan struct{})}
	last := t.shard.Assignment()
	for _, id := range t.peers.others() {
		f.byID[id] = &follower{live: last.Epoch == 0 || slices.Contains(last.Replicas, id), heard: time.Now()}
	}
	f.assignment = &api.Assignment{Epoch: t.writer.Epoch(), Detours: last.Detours}
	f.reassign(nil)
	return f
}

func (f *followers) run(ctx context.Context) error {
	var briefing sync.WaitGroup
	defer briefing.Wait()
	briefed := map[uint64]bool{}
	for {
		roster := f.term.member.Roster()
		f.mu.Lock()
		for _, id := range f.term.peers.others() {
			if f.byID[id] == nil {
				f.byID[id] = &follower{heard: time.Now()}
			}
			if !briefed[id] {
				briefed[id] = true
				briefing.Go(func() { f.keepBriefing(ctx, id) })
			}
		}
		f.reassign(nil)
		f.mu.Unlock()
		select {
		case <-roster.Changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *followers) keepBriefing(ctx context.Context, id uint64) {
	for last := (&api.Standing{}); ctx.Err() == nil; {
		if _, member := f.term.member.Roster().Find(id); !member {
			return
		}
		f.mu.Lock()
		briefing, changed := &api.Briefing{Replica: id, Assignment: f.assignment}, f.changed
		f.mu.Unlock()
		if last.GetEpoch() == briefing.Assignment.Epoch && last.GetNumber() == briefing.Assignment.Number {
			briefing.Assignment = nil
		}
		patience, cancel := context.WithTimeout(ctx, briefTimeout)
		err := f.term.peers.call(patience, id, func(peer api.ReplicaClient) (err error) {
			last, err = peer.Brief(patience, briefing)
			return err
		})
		if cancel(); ctx.Err() != nil {
			return
		}
		if status.Code(err) == codes.DeadlineExceeded {
			f.term.peers.hangUp(id)
		}
		f.hear(id, last)
		select {
		case <-time.After(briefInterval):
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// hear takes a follower's answer, or nil for none.
func (f *followers) hear(id uint64, standing *api.Standing) {
	f.mu.Lock()
	defer f.mu.Unlock()
	follower := f.byID[id]
	if standing != nil {
		if !follower.live {
			follower.liveFrom = f.assignment.Number + 1
		}
		follower.standing, follower.heard = standing, time.Now()
	}
	follower.live = standing != nil
	f.reassign(nil)
}

// reassign makes a new assignment if anything has changed. A detour to zero ends one. The caller holds the lock.
func (f *followers) reassign(detours map[string]uint64) {
	old, roster := f.assignment, f.term.member.Roster()
	next := &api.Assignment{Epoch: old.Epoch, Number: old.Number, Detours: old.Detours}
	for _, voter := range roster.Voters() {
		follower := f.byID[voter.ID]
		if voter.ID == roster.Self || follower != nil && follower.live {
			next.Replicas = append(next.Replicas, voter.ID)
		}
		if voter.ID == roster.Self && f.term.headroom.low.Load() || follower != nil && follower.standing.GetLowOnDisk() {
			next.LowOnDisk = append(next.LowOnDisk, voter.ID)
		}
	}
	next.WalledOff, next.Versions = f.walledOff(roster), f.versions(roster)
	if len(detours) == 0 && slices.Equal(next.WalledOff, old.WalledOff) && slices.Equal(next.Replicas, old.Replicas) && slices.Equal(next.LowOnDisk, old.LowOnDisk) &&
		maps.Equal(next.Versions, old.Versions) {
		return
	}
	next.Detours = map[string]uint64{}
	maps.Copy(next.Detours, old.Detours)
	maps.Copy(next.Detours, detours)
	maps.DeleteFunc(next.Detours, func(_ string, id uint64) bool { return !slices.Contains(next.Replicas, id) })
	next.Number++
	close(f.changed)
	f.assignment, f.changed = next, make(chan struct{})
	f.term.shard.Assign(next)
}

// walledOff goes only by masters that are running, since of course nobody reaches a dead one.
func (f *followers) walledOff(roster *store.Roster) (ids []uint64) {
	unreached := slices.Clone(*f.term.cannotReach.Load())
	for _, voter := range roster.Voters() {
		if follower := f.byID[voter.ID]; follower != nil && follower.live {
			unreached = append(unreached, follower.standing.GetCannotReach()...)
		}
	}
	for _, peer := range roster.Peers {
		if follower := f.byID[peer.ID]; slices.Contains(unreached, peer.ID) && (peer.ID == roster.Self || follower != nil && follower.live) {
			ids = append(ids, peer.ID)
		}
	}
	return ids
}

func (f *followers) versions(roster *store.Roster) map[uint64]string {
	versions := map[uint64]string{roster.Self: release.Version()}
	for _, peer := range roster.Peers {
		if follower := f.byID[peer.ID]; follower != nil && follower.standing != nil {
			versions[peer.ID] = follower.standing.Version
		}
	}
	return versions
}

// redirect is reassign for a caller that does not hold the lock.
func (f *followers) redirect(detours map[string]uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reassign(detours)
}

// vet reports which of a master's differences are current, and takes the detours among those.
func (f *followers) vet(report *api.ReportRequest) []bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	current, detours := make([]bool, len(report.Differences)), map[string]uint64{}
	liveFrom := cmp.Or(f.byID[report.Replica], &follower{}).liveFrom
	for i, d := range report.Differences {
		current[i] = d.Epoch == f.assignment.Epoch && d.Number >= liveFrom && link.Poller(f.assignment, d.Machine) == report.Replica
		if current[i] && d.Detour != 0 {
			detours[d.Machine] = d.Detour
		}
	}
	if len(detours) > 0 {
		f.reassign(detours)
	}
	return current
}

// standingOf returns what a follower last said, which may be nil, and for how long it has been silent.
func (f *followers) standingOf(id uint64) (*api.Standing, time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch follower := f.byID[id]; {
	case follower == nil:
		return nil, 0
	case follower.live:
		return follower.standing, 0
	default:
		return follower.standing, max(time.Since(follower.heard), 1)
	}
}

// successors returns the voters that could lead, the fittest first.
func (f *followers) successors() []store.Peer {
	standings := map[uint64]*api.Standing{}
	voters := slices.DeleteFunc(f.term.member.Roster().Voters(), func(voter store.Peer) bool {
		standing, silence := f.standingOf(voter.ID)
		standings[voter.ID] = standing
		return voter.ID == f.term.member.ID() || silence > 0
	})
	slices.SortFunc(voters, func(a, b store.Peer) int {
		first, second := standings[a.ID], standings[b.ID]
		return cmp.Or(cmp.Compare(oneIf(first.GetLowOnDisk()), oneIf(second.GetLowOnDisk())), cmp.Compare(second.GetApplied(), first.GetApplied()))
	})
	return voters
}

// recorded returns the last commit that a majority has durably in its history.
func (f *followers) recorded() uint64 {
	roster := f.term.member.Roster()
	var sequences []uint64
	for _, voter := range roster.Voters() {
		standing, _ := f.standingOf(voter.ID)
		if voter.ID == roster.Self {
			standing = f.term.standing()
		}
		sequences = append(sequences, standing.GetRecorded())
	}
	slices.Sort(sequences)
	return sequences[len(sequences)-roster.Majority()]
}
