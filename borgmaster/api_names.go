package borgmaster

import (
	"context"
	"net"
	"time"

	"borgcell/borgmaster/names"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// serveNames answers from the view as it is, with a leader or without.
func (m *Master) serveNames() error {
	zone := names.NewZone(m.Cell(), func() (*names.Index, bool) {
		m.meters.queries.Inc()
		r := m.replica.Load()
		return r.names, m.member.Reign().Leader == 0 || !r.caughtUp.Load()
	}, net.DefaultResolver.LookupNetIP)
	return m.listeners.dns.Serve(m.alive, zone.Answer)
}

func (r *replica) noteCaughtUp(ctx context.Context) error {
	err := r.awaitCurrent(ctx)
	r.caughtUp.Store(err == nil)
	return err
}

func (userAPI) WatchAddresses(request *api.ListRequest, stream api.Master_WatchAddressesServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	jobs, err := c.jobNames(request.Name)
	if err == nil {
		_, err = c.read(ctx, func(view *state.Cell) error {
			_, err := view.FindJob(jobs[0])
			return err
		})
	}
	if err != nil {
		return err
	}
	woken := make(chan struct{}, 1)
	follower := c.names.Follow(jobs[0], cell.MaxReplicas, func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	})
	defer follower.Close()
	for err == nil {
		start := time.Now()
		change := follower.Change()
		cost := time.Since(start)
		if err = sendChange(change, stream); err == nil {
			err = awaitCommit(ctx, woken, min(10*cost, time.Second))
		}
	}
	return err
}

// sendChange sends nothing for nil.
func sendChange(change *cell.AddressChange, stream api.Master_WatchAddressesServer) error {
	if change == nil {
		return nil
	}
	for ; len(change.Healthy) > pageSize; change.Healthy = change.Healthy[pageSize:] {
		if err := stream.Send(&cell.AddressChange{Job: change.Job, Healthy: change.Healthy[:pageSize], More: true}); err != nil {
			return err
		}
	}
	return stream.Send(change)
}
