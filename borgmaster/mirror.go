package borgmaster

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/packages"
	"borgcell/cell/api"
	"borgcell/state"
)

// This file keeps a copy of each package on every master.

const (
	mirrorInterval, mirrorRetry = 10 * time.Second, time.Second
	// mirrorRest times as long as a look at every package took passes before the next, so a large cell looks less often.
	mirrorRest = 1000
)

// obtain returns once the package is on this master's disk, where it stays for a while. It fails with NOT_FOUND only if no master has it.
func (r *replica) obtain(ctx context.Context, key packages.Key) error {
	if err := key.Check(); err != nil || r.packages.Retain(key) {
		return err
	}
	// The copying goes on if the caller gives up, since others may be waiting for it.
	select {
	case result := <-r.fetching.DoChan(key.Owner+"/"+key.Digest, func() (any, error) { return nil, r.fetch(key) }):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *replica) fetch(key packages.Key) error {
	if err := r.headroom.check(); err != nil {
		return status.Error(codes.Unavailable, status.Convert(err).Message()) // Another master may have it.
	}
	roster, lacking := r.member.Roster(), 1
	for _, id := range r.liveFirst() {
		ctx, cancel := context.WithCancel(r.over)
		err := r.peers.call(ctx, id, func(peer api.ReplicaClient) error {
			archive, err := peer.ReadPackage(ctx, &api.PackageKey{Owner: key.Owner, Digest: key.Digest})
			if err != nil {
				return err
			}
			return r.storePackage(key, nil, func() ([]byte, error) {
				next, err := archive.Recv()
				return next.GetData(), err
			})
		})
		if cancel(); err == nil {
			return nil
		}
		if code := status.Code(err); code == codes.NotFound || code == codes.InvalidArgument { // The second is a copy that has rotted.
			lacking++
		}
	}
	// One that was acknowledged is on a majority, so it is no use waiting for fewer than that.
	if len(roster.Peers)-lacking >= roster.Majority() {
		return status.Error(codes.Unavailable, "the masters that may have the package are out of reach")
	}
	return status.Error(codes.NotFound, "no master has the package")
}

// liveFirst returns the other masters, starting with those that answer the leader.
func (r *replica) liveFirst() []uint64 {
	live, others := r.shard.Assignment().Replicas, r.peers.others()
	slices.SortStableFunc(others, func(a, b uint64) int { return int(oneIf(slices.Contains(live, b)) - oneIf(slices.Contains(live, a))) })
	return others
}

// spread returns once a majority of the masters has packages that this one has.
func (r *replica) spread(ctx context.Context, keys []packages.Key) error {
	if len(keys) == 0 {
		return nil
	}
	request, roster := &api.KeepPackagesRequest{}, r.member.Roster()
	for _, key := range keys {
		request.Packages = append(request.Packages, &api.PackageKey{Owner: key.Owner, Digest: key.Digest})
	}
	voters := roster.Voters()
	outcomes := make(chan error, len(voters))
	for _, voter := range voters {
		if voter.ID == roster.Self {
			outcomes <- nil
			continue
		}
		go func() {
			// The rest go on after a majority has answered, and the caller has gone.
			outcomes <- r.peers.call(r.over, voter.ID, func(peer api.ReplicaClient) error {
				_, err := peer.KeepPackages(r.over, request)
				return err
			})
		}()
	}
	var failure error
	kept := 0
	for range voters {
		select {
		case err := <-outcomes:
			if err != nil {
				failure = err
			} else if kept++; kept == roster.Majority() {
				return nil
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return status.Errorf(codes.Unavailable, "too few masters could store the job's packages: %s", status.Convert(failure).Message())
}

// mirrorPackages fetches every package that a job names, so that copies which go with a master are made up for.
func (r *replica) mirrorPackages(ctx context.Context) error {
	if err := r.awaitCurrent(ctx); err != nil {
		return err
	}
	for {
		began, complete := time.Now(), true
		for _, key := range r.packagesInUse() {
			if !r.packages.Has(key) {
				err := r.obtain(ctx, key)
				complete = complete && (err == nil || status.Code(err) == codes.NotFound)
			}
		}
		wait := mirrorRetry
		if complete { // Every master is asked to keep a new package, so only one that was out of reach has any to make up.
			r.hasPackages.Store(true)
			wait = min(max(mirrorInterval, mirrorRest*time.Since(began)), sweepInterval)
		}
		if !pause(ctx, wait) {
			return ctx.Err()
		}
	}
}

// awaitCurrent is barrier, however long it takes.
func (r *replica) awaitCurrent(ctx context.Context) error {
	for r.barrier(ctx) != nil {
		if !pause(ctx, 5*retryPause) {
			return ctx.Err()
		}
	}
	return nil
}

func (r *replica) packagesInUse() (keys []packages.Key) {
	r.view.Read(func(c *state.Cell) { keys = packages.InUse(c) })
	return keys
}
