package state

import (
	"iter"
	"maps"
	"slices"
	"sort"
	"time"

	"borgcell/cell"
)

// RoomOn returns how many more tasks of an active job m would take, perhaps by evicting all that they may.
func (c *Cell) RoomOn(job *Job, m *Machine, evicting bool, now time.Time) uint32 {
	class, limit := job.Class, uint32(cell.MaxReplicas)
	if !m.Suits(class) || job.AtLimitOn(m) {
		return 0
	}
	if most := job.Spec.MachineLimit(); most > 0 {
		limit = most - job.CountOn(m)
	}
	if slices.ContainsFunc(class.Mounts, (*cell.Mount).WritesHostPath) {
		limit = 1
	}
	// The sums give a bound. Only where more than they could matter is it worth looking at each task.
	var staying sums
	for _, t := range m.tiers {
		if !evicting || !cell.Evicts(class.Priority, t.priority) {
			staying.add(t.priority, t.staying)
		}
	}
	trial := EmptyTrial(class, m)
	trial.load.Amount, trial.prod = staying.all, staying.prod
	room := trial.Room(limit)
	if room > 0 && (class.Demand[cell.GPU] > 0 || len(class.Mounts)+len(class.Neighbours)+len(m.Unknown) > 0 || slices.ContainsFunc(class.FixedPorts, m.portTaken)) {
		occupants := c.Occupants
		if evicting {
			occupants = func(m *Machine) []Occupant { return c.Outlasting(class, m) }
		}
		trial = NewTrial(class, m, occupants(m))
		room = trial.Room(limit)
	}
	return uint32(sort.Search(int(room), func(placed int) bool {
		if class.AnyPorts > 0 && !m.hasPorts((placed+1)*class.AnyPorts, class.FixedPorts) { // Nothing is evicted for its ports.
			return true
		}
		with := sums{trial.load.Amount, trial.prod}
		with.add(class.Priority, class.Demand.Times(int64(placed)))
		return m.heldAgainst(class, with.all, with.prod, now)
	}))
}

// searchInterval is how long the committer takes it that a class which had no place still has none.
const searchInterval = time.Second

// HasPlaceFor reports whether some machine would take one more task of an active job, if need be by evicting.
func (c *Cell) HasPlaceFor(job *Job, now time.Time) bool {
	for m := range c.candidatesFor(job.Class) {
		switch Check(job, m, now).Cause {
		case Fits:
			return true
		case NoRoom, PortTaken, NoPorts, PathWritten:
			if _, evicts := m.EvictionLevel(job.Class, false); evicts && !job.AtLimitOn(m) && NewTrial(job.Class, m, c.Outlasting(job.Class, m)).Fits(now) {
				return true
			}
		}
	}
	return false
}

// HasPlaceFor is the cell's for a caller that asks again and again. It searches in vain at most once in a while.
func (tx *Tx) HasPlaceFor(job *Job) bool {
	return job.vainSearch.unlessRecent(tx, job.Class, func() bool { return tx.Cell.HasPlaceFor(job, tx.Now()) })
}

type vainSearch struct {
	class *Class
	stamp uint32
	atMs  int64
}

// unlessRecent reports whether a search finds a place. It does not repeat one that has only just been in vain.
func (last *vainSearch) unlessRecent(tx *Tx, class *Class, search func() bool) bool {
	if last.atMs != 0 && last.class == class && (last.stamp == tx.stamp || tx.now >= last.atMs && tx.now-last.atMs < searchInterval.Milliseconds()) {
		return false
	}
	found := search()
	if !found {
		*last = vainSearch{class, tx.stamp, tx.now}
	}
	return found
}

func (c *Cell) candidatesFor(class *Class) iter.Seq[*Machine] {
	if len(class.Neighbours) == 0 || !class.Neighbours[0].Wanted {
		return c.Machines()
	}
	var company map[*Machine]machineCount
	if other := c.jobsByName[class.Neighbours[0].Job]; other != nil {
		company = other.perMachine
	}
	return maps.Keys(company)
}
