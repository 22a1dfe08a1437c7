package state

import (
	"iter"
	"maps"

	"borgcell/cell"
)

// A hold is always for the current version of an active job: each command that changes those releases it first.

// Holds yields the holds in no particular order.
func (c *Cell) Holds() iter.Seq[*cell.Hold] { return maps.Values(c.holds) }

// HoldCount returns the number of machines that have a hold.
func (c *Cell) HoldCount() int { return len(c.holds) }

// Holds returns the job's holds by machine.
func (j *Job) Holds() []*cell.Hold { return sortedValues(j.holds) }

// HeldTasks returns how many of the job's pending tasks have room held for them.
func (j *Job) HeldTasks() (tasks uint32) {
	for _, hold := range j.holds {
		tasks += hold.Tasks
	}
	return tasks
}

func (c *Cell) setHold(hold *cell.Hold, keep bool) *cell.Hold {
	m := c.machines[hold.Machine]
	old := swap(&c.holds, hold.Machine, hold, keep)
	swap(&c.repacks, hold.Machine, hold, keep && hold.Repack != nil)
	count := func(hold *cell.Hold, sign int64) {
		job, v := c.jobs[hold.JobId], c.versions[versionKey{hold.JobId, hold.Version}]
		amount := v.demand.Times(sign * int64(hold.Tasks))
		job.Held, v.stake.held = job.Held.Plus(amount), v.stake.held.Plus(amount)
		swap(&job.holds, hold.Machine, hold, sign > 0)
	}
	if m.Hold, m.Holder = nil, nil; old != nil {
		count(old, -1)
	}
	if keep {
		count(hold, 1)
		m.Hold, m.Holder = hold, c.jobs[hold.JobId]
	}
	c.touch(m)
	return old
}

// MayHold reports whether the machine has no hold, or one that the class outranks.
func (m *Machine) MayHold(class *Class) bool {
	return m.Hold == nil || m.Holder.Class.Priority < class.Priority
}

// Hold grants one job's holds, all or none. A gang has room held for all its
// tasks or for none, so two gangs can never each keep what the other needs.
func (tx *Tx) Hold(holds []*cell.Hold) bool {
	job := tx.jobs[holds[0].JobId]
	return job != nil && job.Placeable() && job.Spec.Alloc == "" && tx.Try(func() bool {
		for _, hold := range holds {
			m := tx.machines[hold.Machine]
			if m == nil || hold.Version != job.Version || hold.Tasks == 0 || !m.MayHold(job.Class) || !m.Suits(job.Class) || !m.MayComeFree(job.Class, hold.Tasks) {
				return false
			}
			tx.Release(m.Hold)
			tx.put(holdRecord(hold))
		}
		held := job.HeldTasks()
		return held == job.Startable() || held < job.Startable() && !job.Spec.Gang
	})
}

// Release gives up a hold, if there is one, with the others of its gang.
func (tx *Tx) Release(hold *cell.Hold) {
	if hold == nil {
		return
	} else if job := tx.jobs[hold.JobId]; job.Spec.Gang {
		tx.releaseHolds(job)
	} else {
		tx.remove(holdRecord(hold))
	}
}

func (tx *Tx) releaseHolds(job *Job) {
	for _, hold := range job.Holds() {
		tx.remove(holdRecord(hold))
	}
}

// releaseSpareHolds follows a fall in the number of the job's pending tasks.
func (tx *Tx) releaseSpareHolds(job *Job) {
	if job.HeldTasks() > job.Pending() {
		tx.releaseHolds(job)
	}
}

// useHolds releases the hold that a task of job has just been placed in, or one that its job needs no more.
func (tx *Tx) useHolds(job *Job, m *Machine) {
	if m.Hold != nil && m.Holder.Class == job.Class {
		tx.Release(m.Hold)
	}
	if len(job.holds) > 0 && job.HeldTasks() > job.Startable() {
		tx.Release(job.Holds()[0])
	}
}
