// Package link polls the borglets: it tells each what should run, and passes on only what has changed.
package link

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"borgcell/borgmaster/names"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// Only so many machines are dialled at once, since more would take the CPU from the clients
// of a master that has just started. One that is far away or silent gives up its turn after a while.
const handshakes, handshakeTurn = 16, 100 * time.Millisecond

// Config is what a shard needs from its master.
type Config struct {
	View    *state.View
	Names   *names.Index
	Keyring *identity.Keyring
	// Authority renews the machines' certificates.
	Authority *identity.Authority
	// Self is the master's id, and Masters returns the addresses of all.
	Self    uint64
	Masters func() []string
	// Commit returns once the differences are in the view, however long the cell is without a leader.
	Commit func(context.Context, *api.Differences) error
	// Detour returns another master that can reach a machine, or zero.
	Detour          func(ctx context.Context, machine string) uint64
	Log             *slog.Logger
	Polls, Failures prometheus.Counter
	// Latency gets the time that a machine takes to answer a poll with new tasks. It may hold any other on purpose.
	Latency prometheus.Observer
}

// Shard keeps one link to each machine in a master's share.
type Shard struct {
	Config
	dialling   chan struct{}
	assignment atomic.Pointer[api.Assignment]
	reassigned chan struct{}

	mu    sync.Mutex
	links map[string]*link
}

// NewShard returns a shard that polls nothing until it runs and has a share.
func NewShard(config Config) *Shard {
	s := &Shard{Config: config, dialling: make(chan struct{}, handshakes), reassigned: make(chan struct{}, 1), links: map[string]*link{}}
	s.assignment.Store(&api.Assignment{})
	return s
}

// Assignment returns the one in force.
func (s *Shard) Assignment() *api.Assignment { return s.assignment.Load() }

// Assign puts an assignment in force, unless a later one is.
func (s *Shard) Assign(next *api.Assignment) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := s.Assignment(); cmp.Or(cmp.Compare(next.GetEpoch(), now.Epoch), cmp.Compare(next.GetNumber(), now.Number)) > 0 {
		s.assignment.Store(next)
		select {
		case s.reassigned <- struct{}{}:
		default:
		}
	}
}

// Run follows the feed until ctx ends, and returns when every link has.
func (s *Shard) Run(ctx context.Context) error {
	var links sync.WaitGroup
	defer links.Wait()
	// Its own list, since the view may be ahead of what has been seen of the feed.
	machines := map[string]*cell.Machine{}
	seen := s.View.Read(func(c *state.Cell) {
		for m := range c.Machines() {
			machines[m.Name] = m.Machine
		}
	})
	for {
		select {
		case <-s.reassigned:
			for _, machine := range machines {
				s.track(ctx, &links, machine, true)
				s.link(machine.Name).wake()
			}
			continue
		case <-seen.Followed():
		case <-ctx.Done():
			return ctx.Err()
		}
		seen = seen.Next()
		for _, record := range seen.Records {
			if machine := record.GetMachine(); machine != nil {
				if machines[machine.Name] = machine; record.Deleted {
					delete(machines, machine.Name)
				}
				s.track(ctx, &links, machine, !record.Deleted)
			} else if p := record.GetPlacement(); p != nil && !record.Deleted && (p.Progress == nil || p.Stopping() || p.ResizedFrom != nil) {
				s.link(p.Machine).wake()
			} else if p := record.GetUnknown().GetPlacement(); p.Stopping() && !record.Deleted {
				s.link(p.Machine).wake()
			} else if volume := record.GetVolume(); volume.GetState() == cell.Volume_DELETING {
				s.link(volume.Machine).wake()
			}
		}
	}
}

// link returns nil for a machine outside the share.
func (s *Shard) link(machine string) *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.links[machine]
}

func (s *Shard) track(ctx context.Context, running *sync.WaitGroup, machine *cell.Machine, present bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := present && Poller(s.Assignment(), machine.Name) == s.Self
	if old := s.links[machine.Name]; old != nil {
		if wanted && old.address == machine.Address && old.keyID == machine.KeyId {
			return
		}
		old.stop()
		delete(s.links, machine.Name)
	}
	if wanted {
		ctx, stop := context.WithCancel(ctx)
		l := &link{shard: s, name: machine.Name, address: machine.Address, keyID: machine.KeyId, stop: stop, woken: make(chan struct{}, 1)}
		s.links[machine.Name] = l
		running.Go(func() { l.run(ctx) })
	}
}

// Size returns the number of machines in the share.
func (s *Shard) Size() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.links)
}

// Probe tries a machine for a master that cannot reach it.
func (s *Shard) Probe(ctx context.Context, machine *cell.Machine) error {
	_, err := CallBack(ctx, s.Keyring, identity.Identity{Name: machine.Name, KeyID: machine.KeyId}, machine.Address)
	return err
}

// Borglet returns a client on the connection that polls a machine, or nil while there is none.
func (s *Shard) Borglet(machine string) api.BorgletClient {
	if l := s.link(machine); l != nil {
		if connection := l.connection.Load(); connection != nil {
			return api.NewBorgletClient(connection)
		}
	}
	return nil
}

// Usage returns what a machine last said that its tasks use, or nil while it does not answer.
func (s *Shard) Usage(machine string) *cell.Usage {
	if l := s.link(machine); l != nil {
		return l.usage.Load()
	}
	return nil
}
