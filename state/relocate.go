package state

import (
	"iter"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
)

// searchInterval is how long the committer takes it that a class which had no place still has none.
const searchInterval = time.Second

// Tied reports whether a placement, or one inside it, has data on its machine.
func (c *Cell) Tied(p *cell.Placement) bool {
	return c.jobs[p.JobId].Spec.Anchored() || slices.ContainsFunc(c.machines[p.Machine].TasksInside(p.Id), c.Tied)
}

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
	if job.vainSearch.holds(tx, job.Class) {
		return false
	}
	found := tx.Cell.HasPlaceFor(job, tx.Now())
	if !found {
		job.vainSearch = vainSearch{job.Class, tx.stamp, tx.now}
	}
	return found
}

type vainSearch struct {
	class *Class
	stamp uint32
	atMs  int64
}

// holds reports whether the search is too recent to be made again.
func (last vainSearch) holds(tx *Tx, class *Class) bool {
	return last.atMs != 0 && last.class == class && (last.stamp == tx.stamp || tx.now >= last.atMs && tx.now-last.atMs < searchInterval.Milliseconds())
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

// Outlasting returns the machine's occupants that a task of the class would not evict.
func (c *Cell) Outlasting(class *Class, m *Machine) []Occupant {
	return slices.DeleteFunc(c.Occupants(m), func(o Occupant) bool {
		return cell.Evicts(class.Priority, o.Priority()) && !c.Spares(o, class)
	})
}
