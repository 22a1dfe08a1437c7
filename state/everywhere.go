package state

import (
	"slices"
	"sort"

	"borgcell/cell"
	"borgcell/quota"
)

// An every_machine job has at most one task on a machine, and as many unplaced as there are machines that lack
// one. So the schedulers need know nothing more of it. The index of a task whose machine has left is
// vacant until another joins, since to close the gap would restart a task somewhere else.

// Everywhere returns, by name, the every_machine jobs that are up.
func (c *Cell) Everywhere() []*Job { return c.standings.everywhere.sorted() }

// Size returns how many tasks the job has. Their indexes are below Replicas.
func (j *Job) Size() uint32 { return j.Replicas - cell.Ranges(j.Vacant).CountBelow(j.Replicas) }

// HasTask reports whether the index is that of a task.
func (j *Job) HasTask(index uint32) bool {
	return index < j.Replicas && !cell.Ranges(j.Vacant).Contains(index)
}

// Shortfall returns how many more tasks an every_machine job needs, which is negative if some wait for no machine.
func (j *Job) Shortfall() int {
	if j.standing == nil || !j.Class.EveryMachine {
		return 0
	}
	return int(j.standing.lacking.Count()) - int(j.Pending()+j.Deferred())
}

// markVacant has vacant indexes count as busy, so that they are never pending.
func (j *Job) markVacant(old *cell.Job) {
	for _, ranges := range [][]uint32{old.GetVacant(), j.Vacant} {
		for pair := range slices.Chunk(ranges, 2) {
			for index := pair[0]; index < pair[1]; index++ {
				j.markBusy(index)
			}
		}
	}
}

// QuotaRefusal says why the job's owner may not have that many more tasks of it, or returns "".
func (c *Cell) QuotaRefusal(job *Job, tasks int, nowMs int64) string {
	key := accountKeyOf(job.Spec)
	before := c.Account(key).Charged
	return c.quotaRefusal(key, before, before.Plus(quota.Charge(job.Class.Demand, uint32(tasks))), nowMs)
}

// FollowMachines gives an every_machine job a task for each machine that lacks one, as far as its quota goes.
func (tx *Tx) FollowMachines(job *Job) {
	more := job.Shortfall()
	if more > 0 {
		more = sort.Search(more, func(tasks int) bool { return tx.QuotaRefusal(job, tasks+1, tx.now) != "" })
	}
	if before := job.Size(); more != 0 {
		tx.resize(job, more)
		tx.logJob("scaled", job, "from %d to %d, to follow the machines", before, job.Size())
		tx.matchJob(job)
	}
}

// resize adds tasks at the lowest indexes that are free, or takes away the highest that are not placed.
func (tx *Tx) resize(job *Job, by int) {
	if by == 0 {
		return
	}
	has := make([]bool, job.Replicas)
	for index := range has {
		has[index] = job.HasTask(uint32(index))
	}
	for index := 0; by > 0; index++ {
		if index == len(has) {
			has = append(has, false)
		}
		if !has[index] {
			has[index], by = true, by-1
		}
	}
	for index := len(has) - 1; by < 0 && index >= 0; index-- {
		if has[index] && job.Placement(uint32(index)) == nil {
			tx.releaseHolds(job)
			if has[index], by = false, by+1; job.tasks[uint32(index)] != nil {
				tx.remove(taskRecord(job.tasks[uint32(index)]))
			}
		}
	}
	for len(has) > 0 && !has[len(has)-1] {
		has = has[:len(has)-1]
	}
	var vacant []uint32
	for index, task := range has {
		if inRange := len(vacant)%2 == 1; task == inRange {
			vacant = append(vacant, uint32(index))
		}
	}
	tx.updateJob(job, func(record *cell.Job) { record.Replicas, record.Vacant = uint32(len(has)), vacant })
}
