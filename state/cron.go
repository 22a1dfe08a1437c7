package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/RaduBerinde/btreemap"

	"borgcell/cell"
)

// A cron job is a job with no tasks. Each of its runs is an ordinary batch job, which is made in the
// same commit that moves the cron job past the firing. So no failover can repeat a firing or lose one.

// crons indexes the cron jobs that are up, and the runs of all.
type crons struct {
	// cronsByTime has those with a next firing, and cronsByStart all by the time from which they look ahead.
	cronsByTime, cronsByStart *btreemap.BTreeMap[cronKey, *Job]
	// unsettledCrons have a firing that waits, or were restored.
	unsettledCrons jobSet
	// runs is by the name of the cron job.
	runs setsBy[*Job]
}

type cronKey struct {
	ms  int64
	job uint64
}

func newCrons() crons {
	compare := func(a, b cronKey) int { return cmp.Or(cmp.Compare(a.ms, b.ms), cmp.Compare(a.job, b.job)) }
	return crons{cronsByTime: btreemap.New[cronKey, *Job](16, compare), cronsByStart: btreemap.New[cronKey, *Job](16, compare)}
}

// IsCron reports whether the job only starts runs.
func (j *Job) IsCron() bool { return j.Cron != nil }

func (c *Cell) indexCron(job *Job, old *cell.Job, keep bool) {
	if before := old.GetCron(); before != nil {
		c.cronsByTime.Delete(cronKey{before.NextMs, old.Id})
		c.cronsByStart.Delete(cronKey{before.SinceMs, old.Id})
		delete(c.unsettledCrons, job)
	}
	if now := job.Cron; now != nil && keep && job.Active() {
		if c.cronsByStart.ReplaceOrInsert(cronKey{now.SinceMs, job.Id}, job); now.NextMs != 0 {
			c.cronsByTime.ReplaceOrInsert(cronKey{now.NextMs, job.Id}, job)
		}
		swap(&c.unsettledCrons, job, struct{}{}, now.WaitingMs != 0 || now.Restored)
	}
	if run := cmp.Or(job.Run, old.GetRun()); run != nil {
		swapNested(&c.runs, run.Job, job, struct{}{}, keep && job.Run != nil)
		if parent := c.jobsByName[run.Job]; parent != nil {
			parent.changes++
		}
	}
}

// DueCron returns the cron job whose next firing is the most overdue, or nil.
func (tx *Tx) DueCron() *Job {
	if key, job, found := tx.cronsByTime.Min(); found && key.ms <= tx.now {
		return job
	}
	return nil
}

// CronAheadOfClock returns a cron job that has seen a later time than it is now, or nil.
func (tx *Tx) CronAheadOfClock() *Job {
	if key, job, found := tx.cronsByStart.Max(); found && key.ms > tx.now {
		return job
	}
	return nil
}

// UnsettledCrons returns, by name, the cron jobs that have a firing waiting, or were restored.
func (c *Cell) UnsettledCrons() []*Job { return c.unsettledCrons.sorted() }

// Runs returns those of a cron job that are remembered, oldest first.
func (c *Cell) Runs(job *Job) []*Job {
	if !job.IsCron() {
		return nil
	}
	return slices.SortedFunc(maps.Keys(c.runs[job.Name]), func(a, b *Job) int { return cmp.Compare(a.Id, b.Id) })
}

// LiveRuns returns those that have not ended, oldest first.
func (c *Cell) LiveRuns(job *Job) []*Job {
	return slices.DeleteFunc(c.Runs(job), func(run *Job) bool { return run.EndedMs != 0 })
}

// RunsGoing names the runs that a new one would overlap. After a restore, machines may have some that the backup did not.
func (c *Cell) RunsGoing(job *Job) []string {
	names := NamesOf(c.LiveRuns(job))
	for _, name := range slices.Sorted(maps.Keys(c.unknown)) {
		if cell.CronJobOf(name) == job.Name && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// tasksOfRuns counts what taking a cron job down would stop.
func (c *Cell) tasksOfRuns(job *Job) (tasks uint32) {
	for _, run := range c.LiveRuns(job) {
		tasks += run.LiveTasks()
	}
	return tasks
}

// UpdateCron changes how far a cron job has got.
func (tx *Tx) UpdateCron(job *Job, change func(*cell.CronState)) {
	tx.updateJob(job, func(record *cell.Job) { change(record.Cron) })
}

// Lapse records that the firings from one time through another start no run.
func (tx *Tx) Lapse(job *Job, kind cell.Lapse_Kind, first, last int64, reason string) {
	lapse := &cell.Lapse{Kind: kind, Firings: &cell.Period{FirstMs: first, LastMs: last}, Reason: reason}
	for run := range tx.runs[job.Name] {
		lapse.AfterRun = max(lapse.AfterRun, run.Id)
	}
	var news bool
	if tx.UpdateCron(job, func(state *cell.CronState) { news = state.AddLapse(lapse, job.Spec.Cron.Schedule()) }); !news {
		return
	}
	if zone := job.Spec.Cron.Rules; first == last {
		tx.logJob(kind.Word(), job, "the firing of %s: %s", zone.Format(first), reason)
	} else {
		tx.logJob(kind.Word(), job, "the firings from %s through %s: %s", zone.Format(first), zone.Format(last), reason)
	}
}

// DropWaiting gives up the firing that waits for earlier runs, if there is one.
func (tx *Tx) DropWaiting(job *Job, kind cell.Lapse_Kind, reason string) {
	if waiting := job.Cron.GetWaitingMs(); waiting != 0 {
		tx.UpdateCron(job, func(state *cell.CronState) { state.WaitingMs = 0 })
		tx.Lapse(job, kind, waiting, waiting, reason)
	}
}

// restoreCron leaves the work until machines have reported, since the old masters may go on firing until then.
func (tx *Tx) restoreCron(job *Job) {
	if job.IsCron() && job.Active() {
		tx.UpdateCron(job, func(state *cell.CronState) { state.Restored = true })
	}
}
