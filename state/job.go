package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/bits-and-blooms/bitset"

	"borgcell/cell"
)

// Job is a job's record and the state of its tasks.
type Job struct {
	*cell.Job
	// Spec is that of the current version.
	Spec *cell.JobSpec
	// Class is nil unless the job is Active.
	Class *Class
	// Used is what its placements take, and Held what holds keep for it.
	Used, Held cell.Amount
	Placed     PlacedCounts

	// placements leaves out those that are leaving, of which a task has at most one once a command has ended.
	placements map[uint32]*cell.Placement
	leaving    map[uint32][]*cell.Placement
	tasks      map[uint32]*cell.Task
	perMachine map[*Machine]machineCount
	// busy holds the indexes that are placed, deferred or vacant.
	busy     bitset.BitSet
	deferred uint32
	changes  uint64
	holds    map[string]*cell.Hold
	charge   charge
	results  results
	outputs  outputs
	roster   *cell.Roster
	// tendedMs and advancedMs space out the work on a large job. They decide nothing but when, and so are not stored.
	tendedMs, advancedMs int64
	standing             *standing
	// proven is nil unless the job's rollout has a fallback.
	proven *provenVersion
	// vainSearch only spares the committer work.
	vainSearch vainSearch
	// scheduler is its key in byScheduler, if it is there.
	scheduler string
}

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

type versionKey struct {
	job    uint64
	number uint32
}

type version struct {
	*cell.Version
	demand     cell.Amount
	account    *Account
	stake      *stake
	rate       *rate
	placements int
	// fingerprint is worked out when first needed, perhaps by several readers at once.
	fingerprint func() []byte
}

// Active reports whether the job has tasks to run.
func (j *Job) Active() bool { return !j.GetStopped() && j.GetEndedMs() == 0 && j.GetHalted() == "" }

// IsBatch reports whether the job's tasks finish.
func (j *Job) IsBatch() bool { return j.Spec.Kind == cell.JobSpec_BATCH }

// StatusStamp rises whenever a job, a task of it or the reachability of any machine changes.
func (c *Cell) StatusStamp(job *Job) uint64 { return job.changes + c.reachChanges }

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

// Task returns nil unless the task is between two placements, or one that is leaving waits for its successor.
func (j *Job) Task(index uint32) *cell.Task { return j.tasks[index] }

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

// Pending returns how many tasks are ready to be placed.
func (j *Job) Pending() uint32 {
	if !j.Active() || j.Replicas == 0 {
		return 0
	}
	succeeded, failed := j.Finished()
	return j.Replicas - succeeded - failed - uint32(j.busy.Rank(uint(j.Replicas-1)))
}

// Placeable reports whether there is something to claim. A gang waits until all its tasks are pending.
func (j *Job) Placeable() bool {
	pending := j.Startable()
	return pending > 0 && !j.AwaitsMachines && (!j.Spec.Gang || pending == j.Replicas && j.placed() == 0)
}

// Displaced returns how many tasks have had a placement and now wait for another.
func (j *Job) Displaced() int { return len(j.tasks) }

// Deferred returns how many tasks must wait a while before they are pending again.
func (j *Job) Deferred() uint32 { return j.deferred }

// NextPending returns the first index from this one on that is ready to be placed.
func (j *Job) NextPending(index uint32) (uint32, bool) {
	for j.mayPlace() && index < j.Replicas {
		next := nextClear(&j.busy, nextClear(&j.results.finished, index))
		if next == index {
			return index, true
		}
		index = next
	}
	return 0, false
}

func nextClear(set *bitset.BitSet, index uint32) uint32 {
	if next, ok := set.NextClear(uint(index)); ok {
		return uint32(next)
	}
	return max(index, uint32(set.Len()))
}

func sortedValues[K cmp.Ordered, V any](table map[K]V) []V {
	values := make([]V, 0, len(table))
	for _, key := range slices.Sorted(maps.Keys(table)) {
		values = append(values, table[key])
	}
	return values
}

func (c *Cell) setVersion(record *cell.Version, keep bool) *cell.Version {
	entry := &version{Version: record, demand: record.Spec.Resources.Amount(), account: c.account(record.Spec), stake: c.stakeOf(record.Spec)}
	entry.fingerprint = sync.OnceValue(record.Spec.Fingerprint)
	if c.indexStorage(record, keep); keep {
		entry.rate = c.acquireRate(record.Spec)
	}
	if old := swap(&c.versions, versionKey{record.JobId, record.Number}, entry, keep); old != nil {
		c.releaseRate(old.rate)
		return old.Version
	}
	return nil
}

func (c *Cell) setJob(record *cell.Job, keep bool) *cell.Job {
	job := c.jobs[record.Id]
	if job == nil {
		job = &Job{}
	}
	old := job.Job
	job.Job = record
	job.changes++
	swap(&c.jobs, record.Id, job, keep)
	swap(&c.jobsByName, record.Name, job, keep)
	job.markVacant(old)

	if old.GetEndedMs() != 0 {
		c.endedJobs--
	}
	if keep && record.EndedMs != 0 {
		c.endedJobs++
		c.dueBy(c.removalTime(job))
		job.placements, job.leaving, job.tasks, job.perMachine, job.busy = nil, nil, nil, nil, bitset.BitSet{}
	}
	active := keep && job.Active()
	if old.GetVersion() != record.Version || old.GetSource() != record.Source || active != (job.Class != nil) {
		job.Spec = c.versions[versionKey{record.Id, record.Version}].Spec
		c.reclassify(job, old.GetSource(), active)
	}
	if old.GetRunnableVersion() != record.RunnableVersion {
		job.Placed = PlacedCounts{}
		for p := range job.Placements() {
			job.count(p, 1)
		}
	}
	if record.Rollout != nil || old.GetRollout() != nil {
		c.noteRolling(job, keep)
		c.noteProven(job, active)
	}
	c.recharge(job, old, active)
	c.indexCron(job, old, keep)
	c.indexWaits(job, old, keep)
	return old
}

func (c *Cell) reclassify(job *Job, oldSource string, active bool) {
	oldClass := job.Class
	c.indexScheduler(job, active)
	swap(&c.autoscaled, job, struct{}{}, active && job.Spec.Autoscale != nil)
	if delete(c.bySource[oldSource], job); len(c.bySource[oldSource]) == 0 {
		delete(c.bySource, oldSource)
	}
	if job.Class = nil; active {
		job.Class = c.acquireClass(job.Spec)
	}
	if active && job.Source != "" {
		siblings := c.bySource[job.Source]
		swap(&siblings, job, struct{}{}, true)
		c.bySource[job.Source] = siblings
	}
	if c.restand(job, oldClass); oldClass != nil {
		c.releaseClass(oldClass)
	}
}

func (c *Cell) setTask(record *cell.Task, keep bool) *cell.Task {
	job := c.jobs[record.JobId]
	job.changes++
	old := swap(&job.tasks, record.Index, record, keep)
	if old.GetNotBeforeMs() != 0 {
		job.deferred--
	}
	if keep && record.NotBeforeMs != 0 {
		job.deferred++
		c.dueBy(record.NotBeforeMs)
	}
	swap(&c.deferring, job, struct{}{}, job.deferred > 0)
	job.markBusy(record.Index)
	return old
}

func (j *Job) markBusy(index uint32) {
	staying, leaving := j.Pair(index)
	j.busy.SetTo(uint(index), staying != nil && !staying.Lost || leaving.Stopping() || j.tasks[index].GetNotBeforeMs() != 0 || cell.Ranges(j.Vacant).Contains(index))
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
