package state

import (
	"cmp"
	"iter"
	"slices"

	"borgcell/cell"
)

// machineCount counts a job's placements on a machine: those that max_per_machine limits, and those that are not leaving.
type machineCount struct{ limited, staying int32 }

// PlacedCounts counts a job's placements, of which a task may have two.
type PlacedCounts struct {
	Starting, Running, Stopping int
	// Queued counts those of the starting that wait in a borglet's queue.
	Queued int
	// Serving counts those of the running that are healthy.
	Serving int
	// Outdated counts those of the starting and running that must be replaced.
	Outdated int
	// Restarts sums over the others, and Exiting counts those of them whose last launch ended quickly.
	Restarts, Exiting int
	// Gated counts those of the starting that wait for their gang, or for their predecessor to end.
	Gated int
}

// Placement returns nil if the task is not placed. Of two it returns the older, until that is told to stop.
func (j *Job) Placement(index uint32) *cell.Placement {
	staying, leaving := j.Pair(index)
	if staying == nil || leaving != nil && !leaving.Stopping() {
		return leaving
	}
	return staying
}

// Pair returns both placements of a task. Either may be nil.
func (j *Job) Pair(index uint32) (staying, leaving *cell.Placement) {
	if list := j.leaving[index]; len(list) > 0 {
		leaving = list[0]
	}
	return j.placements[index], leaving
}

// Placements yields the placements, of which a task may have two, in no particular order.
func (j *Job) Placements() iter.Seq[*cell.Placement] {
	return func(yield func(*cell.Placement) bool) {
		for _, p := range j.placements {
			if !yield(p) {
				return
			}
		}
		for _, list := range j.leaving {
			if slices.ContainsFunc(list, func(p *cell.Placement) bool { return !yield(p) }) {
				return
			}
		}
	}
}

// PlacementsByIndex returns the placements in order, and the older of a task's two first.
func (j *Job) PlacementsByIndex() []*cell.Placement {
	all := slices.AppendSeq(make([]*cell.Placement, 0, j.placed()), j.Placements())
	slices.SortFunc(all, byIndex)
	return all
}

func byIndex(a, b *cell.Placement) int {
	return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Id, b.Id))
}

// Leaving returns, by index, the placements that make way for others.
func (j *Job) Leaving() []*cell.Placement { return slices.Concat(sortedValues(j.leaving)...) }

func (j *Job) placed() int { return len(j.placements) + len(j.leaving) }

// LiveTasks counts the tasks that have a placement that is not stopping.
func (j *Job) LiveTasks() uint32 {
	live := j.Placed.Starting + j.Placed.Running
	for index := range j.leaving {
		staying, leaving := j.Pair(index)
		live -= count(staying != nil && !staying.Stopping() && !staying.Lost && !leaving.Stopping())
	}
	return uint32(live)
}

// CountOn returns how many of the job's placements are on m, leaving out the opportunistic.
func (j *Job) CountOn(m *Machine) uint32 { return uint32(j.perMachine[m].limited) }

// StayingOn leaves out those that are leaving, which their successors need not keep apart from.
func (j *Job) StayingOn(m *Machine) uint32 { return uint32(j.perMachine[m].staying) }

// Machines yields each machine that has placements of the job that are not leaving, and their number.
func (j *Job) Machines() iter.Seq2[*Machine, uint32] {
	return func(yield func(*Machine, uint32) bool) {
		for m, count := range j.perMachine {
			if count.staying > 0 && !yield(m, uint32(count.staying)) {
				return
			}
		}
	}
}

// file adds a placement to its slot, or takes it out.
func (j *Job) file(p *cell.Placement, keep bool) {
	if p.Leaving == nil {
		swap(&j.placements, p.Index, p, keep)
		return
	}
	list := slices.DeleteFunc(j.leaving[p.Index], func(other *cell.Placement) bool { return other.Id == p.Id })
	if keep {
		list = append(list, p)
	}
	swap(&j.leaving, p.Index, list, len(list) > 0)
}

func (c *Cell) setPlacement(p *cell.Placement, keep bool) *cell.Placement {
	job, machine := c.jobs[p.JobId], c.machines[p.Machine]
	job.changes++
	old := swap(&machine.Placements, p.Id, p, keep)
	if old != nil && (old.Leaving == nil) != (p.Leaving == nil) {
		job.file(old, false)
	}
	if job.file(p, keep); p.Leaving != nil || old.GetLeaving() != nil {
		swap(&c.replacing, job, struct{}{}, len(job.leaving) > 0)
	}
	// Progress changes nothing that placement goes by, and so leaves cached scores valid.
	roomChanges := old == nil || !keep || old.Stopping() != p.Stopping() || old.Lost != p.Lost || Occupies(old) != Occupies(p) || !sameWay(old, p) ||
		old.Version != p.Version || (old.ResizedFrom == nil) != (p.ResizedFrom == nil)
	if roomChanges || old.Gated != p.Gated || old.Recalled() != p.Recalled() {
		machine.Orders++
	}
	before := job.Placed
	if old != nil {
		if job.count(old, -1); roomChanges {
			c.occupy(job, machine, old, -1)
		}
	}
	if keep {
		if job.count(p, 1); roomChanges {
			c.occupy(job, machine, p, 1)
		}
	}
	if job.Placed.Outdated != before.Outdated || job.Placed.Gated != before.Gated {
		c.noteRolling(job, true)
		swap(&c.gated, job, struct{}{}, job.Placed.Gated > 0)
	}
	return old
}

func sameWay(a, b *cell.Placement) bool {
	return (a.Leaving == nil) == (b.Leaving == nil) && a.Leaving.GetWay() == b.Leaving.GetWay()
}

// occupy takes (1) or gives back (-1) the room of a placement.
func (c *Cell) occupy(job *Job, machine *Machine, p *cell.Placement, sign int) {
	version := c.versions[versionKey{p.JobId, p.Version}]
	version.placements += sign
	version = version.sizedFor(p)
	demand, takesShare := version.demand.Times(int64(sign)), p.AllocId == 0 && !p.Stopping()
	if p.Opportunistic() {
		machine.backlog.count(p, version.demand, sign)
	} else {
		machine.count(p, version, sign)
		priority := version.Spec.GetPriority()
		swap(&c.priorities, priority, c.priorities[priority]+sign, c.priorities[priority]+sign > 0)
		if c.touch(machine); takesShare {
			version.account.Placed = version.account.Placed.Plus(demand)
		}
	}
	if job.Used = job.Used.Plus(demand); takesShare {
		version.stake.placed, version.stake.placements = version.stake.placed.Plus(demand), version.stake.placements+sign
	}
	job.chargeExcess(p, version, sign)
	c.countRate(p, version, sign)
	count := job.perMachine[machine]
	if p.Leaving.GetWay() != cell.Leaving_STOP_FIRST && !p.Opportunistic() {
		count.limited += int32(sign)
	}
	if p.Leaving == nil {
		count.staying += int32(sign)
	}
	swap(&job.perMachine, machine, count, count != machineCount{})
	job.markBusy(p.Index)
	c.assessPlacement(job, machine, version.Spec)
}

func (j *Job) count(p *cell.Placement, sign int) {
	switch {
	case p.Lost: // It counts as pending.
		return
	case p.Stopping():
		j.Placed.Stopping += sign
		return
	case p.Progress.GetPhase() == cell.Progress_RUNNING:
		j.Placed.Running += sign
	default:
		j.Placed.Starting += sign
	}
	if p.Serving() {
		j.Placed.Serving += sign
	}
	if p.Queued() {
		j.Placed.Queued += sign
	}
	if p.Gated {
		j.Placed.Gated += sign
	}
	if j.Outdated(p) {
		j.Placed.Outdated += sign
	} else {
		j.Placed.Restarts += sign * int(p.Progress.GetRestarts())
		j.Placed.Exiting += sign * int(min(p.Progress.GetQuickExits(), 1))
	}
}

// Pairs returns Pair for every index below Replicas. For a job that is mostly placed, that is several times quicker than asking for each.
func (j *Job) Pairs() (staying, leaving []*cell.Placement) {
	staying, leaving = make([]*cell.Placement, j.Replicas), make([]*cell.Placement, j.Replicas)
	for index, p := range j.placements {
		if index < j.Replicas {
			staying[index] = p
		}
	}
	for index, list := range j.leaving {
		if index < j.Replicas {
			leaving[index] = list[0]
		}
	}
	return staying, leaving
}
