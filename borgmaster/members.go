package borgmaster

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/state"
	"borgcell/state/store"
)

// This file is the cell's side of membership.

const (
	tendInterval = 50 * time.Millisecond
	// startingFor is how long a master that has been added may take to answer, before others are added beside it.
	startingFor = 5 * time.Second
	// abandonedAfter is how long a master that has no vote yet may be silent.
	abandonedAfter = 2 * time.Minute
)

func (replicaAPI) Join(ctx context.Context, request *api.JoinRequest) (*api.JoinReply, error) {
	c := callOf(ctx)
	if _, err := c.read(ctx, func(view *state.Cell) error { // Strangers get no turn in the commit loop.
		_, err := view.CheckToken(request.Token, state.MasterToken, time.Now())
		return err
	}); err != nil {
		return nil, err
	}
	if _, port, err := splitAddress(request.Address, 0); err != nil || port == 0 {
		return nil, status.Errorf(codes.InvalidArgument, "%q is not an address: write HOST:PORT", request.Address)
	}
	if request.Cell != "" && request.Cell != c.Cell() {
		return nil, status.Errorf(codes.FailedPrecondition, "the token is for the cell %q, not %q", c.Cell(), request.Cell)
	}
	c.term.reconfiguring.Lock()
	defer c.term.reconfiguring.Unlock()
	for _, peer := range c.member.Roster().Peers { // etcd lets a member start only while the others are exactly those that it was told of.
		if standing, silence := c.term.followers.standingOf(peer.ID); peer.Learner && standing == nil && silence < startingFor && c.addressOf(peer) != request.Address {
			return nil, status.Error(codes.Unavailable, "another master is joining")
		}
	}
	replaced, err := c.term.predecessors(ctx, request)
	if err == nil {
		err = c.do(ctx, "", func(tx *state.Tx) error { return tx.SpendMasterToken(request.Token, request.Address) })
	}
	for i := 0; err == nil && i < len(replaced); i++ {
		err = c.term.remove(ctx, replaced[i], func(record func(*state.Tx) error) error { return c.do(ctx, "", record) })
	}
	if err != nil {
		return nil, err
	}
	reply := &api.JoinReply{Cell: c.Cell()}
	for _, peer := range c.member.Roster().Peers {
		reply.Masters = append(reply.Masters, api.ShiftPort(peer.Address, -peerPort))
	}
	if reply.Authority, err = os.ReadFile(c.folder.path(authorityFile)); err != nil {
		return nil, err
	}
	if c.member.AddLearner(ctx, api.ShiftPort(request.Address, peerPort)) != nil {
		return nil, errNotLeading
	}
	return reply, nil
}

// predecessors returns the masters whose place a new one takes.
func (t *term) predecessors(ctx context.Context, request *api.JoinRequest) (replaced []store.Peer, err error) {
	if same, err := t.findMaster(request.Address); err == nil {
		replaced = append(replaced, same)
	}
	if request.Replace != "" {
		// A second attempt finds its own first one in the dead master's place.
		if dead, err := t.findMaster(request.Replace); err != nil && replaced == nil {
			return nil, err
		} else if err == nil && !slices.Contains(replaced, dead) {
			replaced = append(replaced, dead)
		}
	}
	for _, peer := range replaced {
		if t.answers(ctx, peer) {
			return nil, status.Errorf(codes.FailedPrecondition, "the master at %s is running: only a dead one is replaced", t.addressOf(peer))
		}
	}
	if len(t.member.Roster().Peers)-len(replaced) >= store.MaxMembers {
		return nil, status.Errorf(codes.FailedPrecondition, "the cell has %d masters, which is the limit", store.MaxMembers)
	}
	return replaced, nil
}

// answers asks now, since what the leader last heard may be from just before a crash.
func (t *term) answers(ctx context.Context, peer store.Peer) bool {
	ctx, cancel := context.WithTimeout(ctx, briefTimeout)
	defer cancel()
	return peer.ID == t.member.ID() || t.peers.call(ctx, peer.ID, func(client api.ReplicaClient) error {
		_, err := client.Brief(ctx, &api.Briefing{Replica: peer.ID})
		return err
	}) == nil
}

func (userAPI) RemoveMaster(ctx context.Context, request *api.RemoveMasterRequest) (*api.RemoveMasterReply, error) {
	c, reply := callOf(ctx), &api.RemoveMasterReply{}
	c.term.reconfiguring.Lock()
	defer c.term.reconfiguring.Unlock()
	var repeated bool
	if err := c.do(ctx, c.who.Name, func(tx *state.Tx) (err error) {
		repeated, err = tx.Answered(request.RequestId, reply)
		return cmp.Or(c.allowed(tx.Cell), err)
	}); err != nil || repeated {
		return reply, err
	}
	peer, err := c.findMaster(request.Address)
	if err != nil {
		return nil, err
	}
	return reply, c.term.remove(ctx, peer, func(record func(*state.Tx) error) error {
		reply.Masters = uint32(len(c.member.Roster().Voters()))
		return c.write(ctx, request.RequestId, reply, record)
	})
}

// remove takes a master out if the rest can go on without it, and hands commit the command that records that.
func (t *term) remove(ctx context.Context, peer store.Peer, commit func(record func(*state.Tx) error) error) error {
	address := t.addressOf(peer)
	rest := slices.DeleteFunc(t.member.Roster().Voters(), func(voter store.Peer) bool { return voter.ID == peer.ID })
	running := slices.DeleteFunc(slices.Clone(rest), func(voter store.Peer) bool { return !t.answers(ctx, voter) })
	switch {
	case len(rest) == 0:
		return status.Errorf(codes.FailedPrecondition, "%s is the cell's only master", address)
	case !peer.Learner && len(running) <= len(rest)/2:
		return status.Errorf(codes.FailedPrecondition, "without %s only %d of %d masters would be running, which is no majority: remove the dead ones first", address, len(running), len(rest))
	case peer.ID == t.member.ID():
		t.handOver("it is to be removed")
		return errNotLeading // The caller's retry reaches the next leader.
	case t.member.Remove(ctx, peer.ID) != nil:
		return errNotLeading
	}
	return commit(func(tx *state.Tx) error {
		tx.LogMaster(address, "was removed")
		return nil
	})
}

// tendMembers promotes the learners that have all that a voter must, and removes those that were given up.
func (t *term) tendMembers(ctx context.Context) error {
	for {
		roster := t.member.Roster()
		var again <-chan time.Time
		for _, peer := range roster.Peers {
			if peer.Learner {
				t.tendLearner(ctx, peer)
				again = time.After(tendInterval)
			}
		}
		select {
		case <-roster.Changed:
		case <-again:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// tendLearner leaves what fails to the next time.
func (t *term) tendLearner(ctx context.Context, learner store.Peer) {
	t.reconfiguring.Lock()
	defer t.reconfiguring.Unlock()
	switch standing, silence := t.followers.standingOf(learner.ID); {
	case silence > abandonedAfter:
		_ = t.remove(ctx, learner, func(record func(*state.Tx) error) error { return t.do(ctx, "", record) })
	case silence == 0 && standing.GetComplete() && reaches(ctx, learner) && t.member.Promote(ctx, learner.ID) == nil:
		_ = t.do(ctx, "", func(tx *state.Tx) error {
			tx.MasterJoined(t.addressOf(learner))
			return nil
		})
	}
}
