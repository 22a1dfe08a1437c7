package state

import (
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
}

// Active reports whether the job has tasks to run.
func (j *Job) Active() bool { return !j.GetStopped() && j.GetEndedMs() == 0 && j.GetHalted() == "" }

// IsBatch reports whether the job's tasks finish.
func (j *Job) IsBatch() bool { return j.Spec.Kind == cell.JobSpec_BATCH }

// StatusStamp rises whenever a job, a task of it or the reachability of any machine changes.
func (c *Cell) StatusStamp(job *Job) uint64 { return job.changes + c.reachChanges }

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
		c.removalsDue.by(c.removalTime(job))
		job.placements, job.leaving, job.tasks, job.perMachine, job.busy = nil, nil, nil, nil, bitset.BitSet{}
	}
	active := keep && job.Active()
	if old.GetVersion() != record.Version || old.GetSource() != record.Source || active != (job.Class != nil) {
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

// reclassify gives a job the spec of its current version, and while it is active the class of that.
func (c *Cell) reclassify(job *Job, oldSource string, active bool) {
	oldClass := job.Class
	if oldClass != nil {
		c.list(job, job.Spec, oldSource, false)
	}
	if job.Spec, job.Class = c.versions[versionKey{job.Id, job.Version}].Spec, nil; active {
		job.Class = c.acquireClass(job.Spec)
		c.list(job, job.Spec, job.Source, true)
	}
	if c.restand(job, oldClass); oldClass != nil {
		c.releaseClass(oldClass)
	}
}
