package borgmaster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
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
	probesAtOnce    = 32
	detourReview    = 30 * time.Second
	usageTimeout    = time.Second
	usagePerRequest = 256
)

// detour returns another master that can reach a machine, or zero.
func (r *replica) detour(ctx context.Context, machine string) uint64 {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	others := slices.DeleteFunc(slices.Clone(r.shard.Assignment().Replicas), func(id uint64) bool { return id == r.member.ID() })
	reached := make(chan uint64, len(others))
	for _, id := range others {
		go func() {
			if r.probe(ctx, id, machine) != nil {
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

// probe has a master, which may be this one, try a machine.
func (r *replica) probe(ctx context.Context, master uint64, machine string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if master != r.member.ID() {
		return r.peers.call(ctx, master, func(peer api.ReplicaClient) error {
			_, err := peer.Probe(ctx, &api.ProbeRequest{Machine: machine})
			return err
		})
	}
	var record *cell.Machine
	r.view.Read(func(view *state.Cell) {
		var m *state.Machine
		if m, err = view.FindMachine(machine); err == nil {
			record = m.Machine
		}
	})
	if err != nil {
		return err
	}
	return r.shard.Probe(ctx, record)
}

// endDetours gives machines back to their own masters once those can reach them, or one fault would leave the shares uneven for good.
func (t *term) endDetours(ctx context.Context) error {
	for pause(ctx, detourReview) {
		assignment, ended := t.shard.Assignment(), map[string]uint64{}
		direct := &api.Assignment{Replicas: assignment.Replicas}
		var probes errgroup.Group
		var mu sync.Mutex
		probes.SetLimit(probesAtOnce)
		for machine := range assignment.Detours {
			probes.Go(func() error {
				if code := status.Code(t.probe(ctx, link.Poller(direct, machine), machine)); code == codes.OK || code == codes.NotFound {
					mu.Lock()
					defer mu.Unlock()
					ended[machine] = 0
				}
				return nil
			})
		}
		_ = probes.Wait() // None fails.
		t.followers.redirect(ended)
	}
	return ctx.Err()
}

// namesOfMachines returns those of all the cell's machines.
func (r *replica) namesOfMachines() (names []string) {
	r.view.Read(func(view *state.Cell) {
		for m := range view.Machines() {
			names = append(names, m.Name)
		}
	})
	return names
}

// usageOf returns what machines are using. It leaves out those whose master does not answer.
func (r *replica) usageOf(ctx context.Context, machines []string) map[string]*cell.Usage {
	assignment, shares, usage := r.shard.Assignment(), map[uint64][]string{}, map[string]*cell.Usage{}
	for _, machine := range machines {
		if poller := link.Poller(assignment, machine); poller == r.member.ID() {
			usage[machine] = r.shard.Usage(machine)
		} else {
			shares[poller] = append(shares[poller], machine)
		}
	}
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

// machinesOf names, each once, the machines that have tasks of the jobs.
func machinesOf(jobs ...*state.Job) []string {
	names := map[string]bool{}
	for _, job := range jobs {
		for m := range job.Machines() {
			names[m.Name] = true
		}
	}
	return slices.Collect(maps.Keys(names))
}
