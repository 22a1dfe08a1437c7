package borgmaster

import (
	"context"
	"errors"
	"time"

	"borgcell/cell/api"
	"borgcell/state"
	"borgcell/state/store"
)

const (
	upkeepInterval = time.Second
	sweepInterval  = 10 * time.Minute
)

// upkeep keeps etcd from growing without bound, and leadership on a master that has room. What fails is tried again the next time.
func (t *term) upkeep(ctx context.Context) error {
	for pause(ctx, upkeepInterval) {
		// Trimming comes first, so that followers have had a while to pass the checkpoint.
		err := errors.Join(t.writer.Trim(ctx, t.followers.recorded()), t.checkpoint(ctx), t.boundHistory(ctx), t.defragmentOne(ctx))
		if err != nil && pause(ctx, upkeepInterval) {
			t.log.Warn("upkeep failed", "error", err)
		}
		t.meters.trimmed.Set(float64(t.writer.Trimmed()))
		t.followers.redirect(nil) // Its own disk may have filled.
		if successors := t.followers.successors(); t.headroom.low.Load() && len(successors) > 0 {
			if standing, _ := t.followers.standingOf(successors[0].ID); standing != nil && !standing.LowOnDisk {
				t.handOver("its disk is nearly full")
			}
		}
	}
	return ctx.Err()
}

func (t *term) checkpoint(ctx context.Context) error {
	if !t.writer.CheckpointDue() {
		return nil
	}
	var records []*state.Record
	at := t.view.Read(func(c *state.Cell) { records = c.Records() }).Position
	return t.writer.Checkpoint(ctx, records, store.Head{Epoch: at.Epoch, Sequence: at.Sequence})
}

// defragmentOne stalls one master for a moment, so it does that only while the others
// can do without it. A leader hands over first, and has its turn as a follower.
func (t *term) defragmentOne(ctx context.Context) error {
	roster, followers := t.member.Roster(), t.followers.successors()
	if len(followers) < len(roster.Voters())-1 {
		return nil
	}
	for _, follower := range followers {
		if standing, _ := t.followers.standingOf(follower.ID); standing.GetFragmented() {
			return t.peers.call(ctx, follower.ID, func(peer api.ReplicaClient) error {
				_, err := peer.Defragment(ctx, &api.DefragmentRequest{})
				return err
			})
		}
	}
	if t.mayDefragment() && !t.handOver("its store needs defragmenting") && roster.Alone() {
		return t.defragment()
	}
	return nil
}

// mayDefragment is false unless the disk has room for the copy that it makes.
func (m *Master) mayDefragment() bool {
	_, used := m.member.Space()
	return m.member.Fragmented() && m.headroom.free() > used+workingRoom
}

func (m *Master) defragment() error {
	if !m.mayDefragment() {
		return nil
	}
	before, _ := m.member.Space()
	err := m.member.Defragment()
	after, _ := m.member.Space()
	m.log.Info("defragmented the store", "bytes_before", before, "bytes_after", after)
	return err
}

// sweep drops this master's unused packages.
func (r *replica) sweep(ctx context.Context) error {
	for pause(ctx, sweepInterval) {
		if r.barrier(ctx) != nil { // A view that is behind may not know of a job that needs them.
			continue
		}
		if err := r.packages.Collect(r.packagesInUse(), time.Now()); err != nil {
			r.log.Warn("upkeep failed", "error", err)
		}
	}
	return ctx.Err()
}
