// Package link polls the borglets: it tells each what should run, and passes on only what has changed.
package link

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// handshakes is how many machines are dialled at once. More would only take the CPU from a master that has just started.
const handshakes = 128

// Differences is where a machine differs from the committed cell.
type Differences struct {
	Machine, KeyID string
	// Missed says why it counts as unreachable.
	Missed  string
	Info    *cell.MachineInfo
	Reports []*api.Report
	// Reclaimed is nil if it has not changed. Stale means that the machine did not answer, and so it is no longer known.
	Reclaimed *cell.Resources
	Stale     bool
}

// Apply is the command that records the differences.
func (d Differences) Apply(tx *state.Tx) error {
	m := tx.Machine(d.Machine)
	if m == nil || m.KeyId != d.KeyID {
		return nil
	}
	if d.Stale || d.Reclaimed != nil {
		tx.Reclaim(m, d.Reclaimed)
	}
	if d.Missed != "" {
		tx.Missed(m, d.Missed)
	}
	if d.Stale {
		return nil
	}
	for _, report := range d.Reports {
		tx.Report(m, report.PlacementId, report.Progress)
	}
	return tx.Reached(m, d.Info)
}

// Config is what a shard needs from its master.
type Config struct {
	View    *state.View
	Keyring *identity.Keyring
	// Commit returns once the differences are in the view.
	Commit          func(context.Context, Differences) error
	Polls, Failures prometheus.Counter
}

// Shard keeps one link to each machine.
type Shard struct {
	Config
	dialling chan struct{}

	mu    sync.Mutex
	links map[string]*link
}

// NewShard returns a shard that polls nothing until it runs.
func NewShard(config Config) *Shard {
	return &Shard{Config: config, dialling: make(chan struct{}, handshakes), links: map[string]*link{}}
}

// Run follows the feed until ctx ends, and returns when every link has.
func (s *Shard) Run(ctx context.Context) error {
	var links sync.WaitGroup
	defer links.Wait()
	var machines []*cell.Machine
	seen := s.View.Read(func(c *state.Cell) {
		for m := range c.Machines() {
			machines = append(machines, m.Machine)
		}
	})
	for _, machine := range machines {
		s.track(ctx, &links, machine, true)
	}
	for {
		select {
		case <-seen.Followed():
		case <-ctx.Done():
			return ctx.Err()
		}
		seen = seen.Next()
		for _, record := range seen.Records {
			if machine := record.GetMachine(); machine != nil {
				s.track(ctx, &links, machine, !record.Deleted)
			} else if p := record.GetPlacement(); p != nil && !record.Deleted && (p.Progress == nil || p.Stopping()) {
				s.link(p.Machine).wake()
			}
		}
	}
}

func (s *Shard) link(machine string) *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.links[machine]
}

func (s *Shard) track(ctx context.Context, running *sync.WaitGroup, machine *cell.Machine, present bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.links[machine.Name]; old != nil {
		if present && old.address == machine.Address && old.keyID == machine.KeyId {
			return
		}
		old.stop()
		delete(s.links, machine.Name)
	}
	if present {
		ctx, stop := context.WithCancel(ctx)
		l := &link{shard: s, name: machine.Name, address: machine.Address, keyID: machine.KeyId, stop: stop, woken: make(chan struct{}, 1)}
		s.links[machine.Name] = l
		running.Go(func() { l.run(ctx) })
	}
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
