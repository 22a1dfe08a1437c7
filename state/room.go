package state

import (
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

// Pinned reports whether a placement must not be replaced while it might be running, for its own sake or its alloc's.
func (c *Cell) Pinned(p *cell.Placement) bool {
	alloc := c.machines[p.Machine].Placements[p.AllocId]
	return c.pinned(p) || alloc != nil && c.pinned(alloc)
}

// PriorityOf returns that of a placement's version, or of its job if the placement has ended and the version with it.
func (c *Cell) PriorityOf(p *cell.Placement) uint32 {
	if v := c.versions[versionKey{p.JobId, p.Version}]; v != nil {
		return v.Spec.GetPriority()
	}
	return c.jobs[p.JobId].Spec.GetPriority()
}

// LiveTasks counts the tasks that have a placement that is not stopping.
func (j *Job) LiveTasks() uint32 { return liveTasks(j) }
