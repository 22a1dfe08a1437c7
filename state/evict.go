package state

import (
	"fmt"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/quota"
)

// ReclaimAfter is how long a job waits for room to come free before it takes back its owner's minimum.
const ReclaimAfter = 5 * time.Second

// HasBelow reports whether anything is placed that a priority could evict.
func (c *Cell) HasBelow(priority uint32) bool {
	for placed := range c.priorities {
		if cell.Evicts(priority, placed) {
			return true
		}
	}
	return false
}

// AnyMinimum reports whether any owner has a minimum.
func (c *Cell) AnyMinimum() bool { return c.minimums > 0 }

func (c *Cell) setOwner(owner *Owner, keep bool) *Owner {
	old := swap(&c.owners, owner.Name, owner, keep)
	c.minimums += count(keep && owner.Minimum.Any()) - count(old.GetMinimum().Any())
	return old
}

// MayReclaim reports whether the job's next task is covered by its owner's minimum.
func (c *Cell) MayReclaim(job *Job) bool {
	class, tasks := job.Class, int64(1)
	minimum := c.owners[class.Owner].Minimum
	if class.Band() != cell.Batch || !minimum.Any() || class.Opportunistic {
		return false
	}
	if job.Spec.Gang {
		tasks = int64(job.Pending())
	}
	placed := c.Account(AccountKey{class.Owner, cell.Batch}).Placed
	return quota.Guaranteed(minimum, class.Demand, placed.Plus(class.Demand.Times(tasks)), c.capacity)
}

// Borrows reports whether an occupant can be evicted for another owner's minimum at
// the class's priority, once its own owner has already lost some amount that way.
func (c *Cell) Borrows(o Occupant, class *Class, lost cell.Amount) bool {
	owner := o.Spec.Owner
	return o.Priority() == class.Priority && owner != class.Owner &&
		!quota.Guaranteed(c.owners[owner].Minimum, o.Demand, c.Account(AccountKey{owner, cell.Batch}).Placed.Minus(lost), c.capacity)
}

// makeRoom evicts a claim's victims, and returns the load that stays. If any is not lawful,
// or the task would still not fit, it evicts none and returns nil.
func (tx *Tx) makeRoom(job *Job, m *Machine, claim Claim) (staying *cell.Load) {
	class := job.Class
	if !m.Suits(class) || !m.KnowsItsRoom() || job.AtLimitOn(m) {
		return nil
	}
	reclaims := tx.MayReclaim(job) && tx.now-job.SubmittedMs >= ReclaimAfter.Milliseconds()
	taker := cell.TaskName(job.Name, claim.Index)
	tx.Try(func() bool {
		for _, id := range claim.Victims {
			p := m.Placements[id]
			if p == nil || p.Stopping() { // It has gone by itself, which does as well.
				continue
			}
			switch victim := tx.Occupant(p); {
			case p.AllocId != 0:
				return false
			case cell.Evicts(class.Priority, victim.Priority()):
				tx.evict(p, cell.Stop{Cause: cell.CausePreempted, By: taker, Reason: fmt.Sprintf("evicted for %s, of priority %d", taker, class.Priority)})
			case reclaims && tx.Borrows(victim, class, cell.Amount{}):
				tx.evict(p, cell.Stop{Cause: cell.CauseMinimum, By: taker, Reason: fmt.Sprintf("evicted for %s, to give %s its guaranteed minimum", taker, class.Owner)})
			default:
				return false
			}
		}
		trial := NewTrial(class, m, tx.Occupants(m))
		if trial.Reclaims = reclaims; trial.Fits(tx.Now()) {
			staying = &trial.load
		}
		return staying != nil
	})
	return staying
}

// evict stops a placement, with its gang if it is in one.
func (tx *Tx) evict(p *cell.Placement, why cell.Stop) {
	job, victims := tx.jobs[p.JobId], []*cell.Placement{p}
	if tx.VersionOf(p).Spec.Gang {
		victims = job.PlacementsByIndex()
	}
	for _, victim := range victims {
		tx.stop(victim, why, true)
	}
}

// Victims returns the machine's processes that have been evicted and have yet to end, oldest first.
func (c *Cell) Victims(m *Machine) []*cell.Placement {
	if !m.awaitsRoom() {
		return nil
	}
	return slices.DeleteFunc(sortedValues(m.Placements), func(p *cell.Placement) bool {
		return !p.Evicted || c.VersionOf(p).Spec.Kind == cell.JobSpec_ALLOC_SET
	})
}

// Outlasting returns the machine's occupants that a task of the class would not evict.
func (c *Cell) Outlasting(class *Class, m *Machine) []Occupant {
	return slices.DeleteFunc(c.Occupants(m), func(o Occupant) bool {
		return cell.Evicts(class.Priority, o.Priority()) && !c.Spares(o, class)
	})
}
