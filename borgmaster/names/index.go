// Package names says where a job's healthy tasks are: over DNS, and to those who follow the job.
package names

import (
	"context"
	"net"
	"sync"

	"borgcell/cell"
	"borgcell/state"
)

// Index holds the healthy tasks of the jobs that anybody has asked about, and keeps them current from the
// feed. Any other job costs it one look-up for each record, and no memory.
//
// Its lock is taken before the view's, so no method may be called while the view is being read.
type Index struct {
	view *state.View

	mu       sync.Mutex
	seen     *state.Commit
	machines map[string]machine
	byName   map[string]*job
	byID     map[uint64]*job
}

// machine is as much of one as decides how its tasks are listed.
type machine struct {
	host        string
	unreachable bool
}

// NewIndex returns an index that knows of no job yet.
func NewIndex(view *state.View) *Index {
	x := &Index{view: view, machines: map[string]machine{}, byName: map[string]*job{}, byID: map[uint64]*job{}}
	x.seen = view.Read(func(c *state.Cell) {
		for m := range c.Machines() {
			x.machines[m.Name] = machineOf(m.Machine)
		}
	})
	return x
}

func machineOf(m *cell.Machine) machine {
	host, _, _ := net.SplitHostPort(m.Address) // Registration has checked it.
	return machine{host: host, unreachable: m.Unreachable}
}

// Run follows the feed until ctx ends, and wakes the followers of each job that changes.
func (x *Index) Run(ctx context.Context) error {
	for {
		x.lock()
		followed := x.seen.Followed()
		x.mu.Unlock()
		select {
		case <-followed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// lock also catches up with the feed, so that no answer is older than the view was when it was asked for.
func (x *Index) lock() {
	x.mu.Lock()
	for next := x.seen.Next(); next != nil; next = next.Next() {
		x.seen = next
		for _, record := range next.Records {
			x.apply(record, next.Position.Sequence)
		}
	}
}

func (x *Index) apply(record *state.Record, sequence uint64) {
	switch kind := record.Kind.(type) {
	case *state.Record_Placement:
		if j := x.byID[kind.Placement.JobId]; j != nil && sequence > j.loadedAt {
			x.learnVersion(j, kind.Placement)
			j.setPlacement(kind.Placement, !record.Deleted)
		}
	case *state.Record_Version:
		if j := x.byID[kind.Version.JobId]; j != nil && sequence > j.loadedAt {
			j.setVersion(kind.Version, !record.Deleted)
		}
	case *state.Record_Job:
		if j := x.byName[kind.Job.Name]; j != nil && sequence > j.loadedAt && (record.Deleted || j.id != kind.Job.Id) {
			x.load(j)
			x.dropIfUnused(j)
		}
	case *state.Record_Machine:
		x.setMachine(kind.Machine, !record.Deleted)
	}
}

// learnVersion finds a version that is older than the job's loading, and that no placement ran then.
func (x *Index) learnVersion(j *job, p *cell.Placement) {
	if j.specs[p.Version] != nil || !p.Serving() {
		return
	}
	x.view.Read(func(c *state.Cell) {
		if m := c.Machine(p.Machine); m != nil && m.Placements[p.Id] != nil {
			j.specs[p.Version] = c.VersionOf(m.Placements[p.Id]).Spec
		}
	})
}

func (x *Index) setMachine(record *cell.Machine, keep bool) {
	before, known := x.machines[record.Name]
	if !keep {
		delete(x.machines, record.Name)
		return
	}
	now := machineOf(record)
	if x.machines[record.Name] = now; !known || now == before || len(x.byID) == 0 {
		return
	}
	x.view.Read(func(c *state.Cell) {
		if m := c.Machine(record.Name); m != nil {
			for _, p := range m.Placements {
				if j := x.byID[p.JobId]; j != nil {
					j.choose(p.Index)
				}
			}
		}
	})
}

// load makes j the job that has its name now, if any does. The view may be ahead of what has been seen of the feed.
func (x *Index) load(j *job) {
	delete(x.byID, j.id)
	j.reset()
	j.loadedAt = x.view.Read(func(c *state.Cell) {
		found := c.JobNamed(j.name)
		if found == nil {
			return
		}
		j.id, x.byID[found.Id] = found.Id, j
		j.setVersion(&cell.Version{Number: found.Version, Spec: found.Spec}, true)
		for p := range found.Placements() {
			if _, known := x.machines[p.Machine]; !known {
				x.machines[p.Machine] = machineOf(c.Machine(p.Machine).Machine)
			}
			j.setVersion(c.VersionOf(p), true)
			j.setPlacement(p, true)
		}
	}).Position.Sequence
}

// track begins to keep a job, whether or not there is one of that name.
func (x *Index) track(name string) *job {
	j := x.byName[name]
	if j == nil {
		j = &job{name: name, machines: x.machines, followers: map[*Follower]struct{}{}}
		x.byName[name] = j
		x.load(j)
	}
	return j
}

func (x *Index) dropIfUnused(j *job) {
	if j.id == 0 && len(j.followers) == 0 {
		delete(x.byName, j.name)
	}
}

// inspect shows look the job of that name, if there is one.
func (x *Index) inspect(name string, look func(*job)) {
	x.lock()
	defer x.mu.Unlock()
	exists := x.byName[name] != nil
	if !exists {
		x.view.Read(func(c *state.Cell) { exists = c.JobNamed(name) != nil })
	}
	if exists {
		j := x.track(name)
		look(j)
		x.dropIfUnused(j)
	}
}

func (x *Index) hasOwner(name string) (has bool) {
	x.view.Read(func(c *state.Cell) { has = c.Owner(name) != nil })
	return has
}
