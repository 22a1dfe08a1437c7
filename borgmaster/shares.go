package borgmaster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// This file reaches machines through the masters whose shares they are in.

const (
	probeTimeout    = 2 * time.Second
	usageTimeout    = time.Second
	usagePerRequest = 256
)

var errNotPolled = status.Error(codes.Unavailable, "not connected")

// detour returns another master that can reach a machine, or zero.
func (r *replica) detour(ctx context.Context, machine string) uint64 {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	others := slices.DeleteFunc(slices.Clone(r.shard.Assignment().Replicas), func(id uint64) bool { return id == r.member.ID() })
	reached := make(chan uint64, len(others))
	for _, id := range others {
		go func() {
			if r.peers.call(ctx, id, func(peer api.ReplicaClient) error {
				_, err := peer.Probe(ctx, &api.ProbeRequest{Machine: machine})
				return err
			}) != nil {
				id = 0
			}
			reached <- id
		}()
	}
	for range others {
		if id := <-reached; id != 0 {
			return id
		}
	}
	return 0
}

// usageOf returns what the machines that choose wants are using. It leaves out those whose master does not answer.
func (r *replica) usageOf(ctx context.Context, choose func(view *state.Cell, want func(machine string))) map[string]*cell.Usage {
	assignment, shares, usage := r.shard.Assignment(), map[uint64][]string{}, map[string]*cell.Usage{}
	r.view.Read(func(view *state.Cell) {
		choose(view, func(machine string) {
			if poller := link.Poller(assignment, machine); poller == r.member.ID() {
				usage[machine] = r.shard.Usage(machine)
			} else {
				shares[poller] = append(shares[poller], machine)
			}
		})
	})
	var asking sync.WaitGroup
	var mu sync.Mutex
	for poller, share := range shares {
		asking.Go(func() {
			_ = r.peers.call(ctx, poller, func(peer api.ReplicaClient) error {
				for some := range slices.Chunk(share, usagePerRequest) {
					patience, cancel := context.WithTimeout(ctx, usageTimeout)
					reply, err := peer.Usage(patience, &api.UsageRequest{Machines: some})
					if cancel(); err != nil {
						return err
					}
					mu.Lock()
					maps.Copy(usage, reply.Machines)
					mu.Unlock()
				}
				return nil
			})
		})
	}
	asking.Wait()
	return usage
}

func (r *replica) openLog(ctx context.Context, machine string, request *api.ReadLogRequest) (log grpc.ServerStreamingClient[api.LogData], err error) {
	poller := link.Poller(r.shard.Assignment(), machine)
	if poller == r.member.ID() {
		return r.openOwnLog(ctx, machine, request)
	}
	err = r.peers.call(ctx, poller, func(peer api.ReplicaClient) (err error) {
		log, err = peer.RelayLog(ctx, &api.RelayLogRequest{Machine: machine, Log: request})
		return err
	})
	return log, err
}

func (r *replica) openOwnLog(ctx context.Context, machine string, request *api.ReadLogRequest) (grpc.ServerStreamingClient[api.LogData], error) {
	if borglet := r.shard.Borglet(machine); borglet != nil {
		return borglet.ReadLog(ctx, request)
	}
	return nil, errNotPolled
}
