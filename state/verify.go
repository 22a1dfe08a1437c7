package state

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// Verify recomputes from the records all that the cell keeps count of, and
// checks the invariants that every command upholds. It takes time in proportion to the cell.
func (c *Cell) Verify() error {
	var problems []error
	rebuilt := c.Clone()
	problems = append(problems, c.verifyStorage(rebuilt), c.verifyPipelines(rebuilt), c.verifyDirectory(rebuilt), c.verifyCrons(rebuilt), c.verifyBooks(rebuilt))
	for m := range c.Machines() {
		problems = append(problems, c.verifyMachine(m, rebuilt.machines[m.Name]), c.verifyBacklog(m, rebuilt.machines[m.Name]))
	}
	for _, job := range c.jobs {
		problems = append(problems, c.verifyJob(job, rebuilt.jobs[job.Id]), job.verifyRoster())
	}
	for key, v := range c.versions {
		if job := c.jobs[key.job]; job == nil || v.placements != rebuilt.versions[key].placements || v.placements == 0 && !job.keeps(key.number) {
			problems = append(problems, fmt.Errorf("version %v is miscounted or unused", key))
		}
	}
	summary := func(c *Cell) string {
		accounts := map[AccountKey]Account{}
		for key, account := range c.accounts {
			swap(&accounts, key, *account, *account != Account{})
		}
		stakes := map[stakeKey]stake{}
		for key, s := range c.stakes {
			swap(&stakes, key, *s, *s != stake{})
		}
		return fmt.Sprint(c.capacity, c.poolCapacity, stakes, c.unreachable, c.surveys, c.receiptsByExpiry.Len(), len(c.unknown), c.endedJobs, c.priorities, c.minimums, accounts, len(c.rolling), len(c.replacing), len(c.gated), len(c.deferring), len(c.classes), len(c.sets))
	}
	if got, want := summary(c), summary(rebuilt); got != want {
		problems = append(problems, fmt.Errorf("the cell's totals are %s, and should be %s", got, want))
	}
	return errors.Join(append(problems, c.verifyStandings(rebuilt))...)
}

func (c *Cell) verifyMachine(m, rebuilt *Machine) error {
	if m.Used.Amount != rebuilt.Used.Amount || m.prod != rebuilt.prod || !slices.Equal(m.tiers, rebuilt.tiers) || !maps.Equal(m.ports, rebuilt.ports) || len(m.allocs) != len(rebuilt.allocs) {
		return fmt.Errorf("the counts of %s have drifted", m.Name)
	}
	if m.Drain.GetPhase() == cell.Drain_DRAINED && len(m.Placements) > 0 {
		return fmt.Errorf("%s is drained, and has tasks", m.Name)
	}
	// What is stopping may overlap with what waits for it, but nothing else may.
	ports, loads := map[uint32]bool{}, map[uint64]*cell.Load{}
	for _, p := range m.Placements {
		if staying, leaving := c.jobs[p.JobId].Pair(p.Index); p != staying && p != leaving {
			return fmt.Errorf("task %d of job %d is placed twice", p.Index, p.JobId)
		}
		if p.Stopping() {
			continue
		}
		for _, port := range p.Ports {
			if ports[port] {
				return fmt.Errorf("port %d of %s is given out twice", port, m.Name)
			}
			ports[port] = true
		}
		demand := c.Occupant(p).Demand
		loads[p.AllocId] = cmp.Or(loads[p.AllocId], &cell.Load{})
		load, space := loads[p.AllocId], cell.MachineSpace(cell.Amount{cell.GPU: cell.MaxGPUs * cell.WholeGPU})
		if alloc := m.Placements[p.AllocId]; p.AllocId != 0 {
			if alloc == nil || alloc.Stopping() {
				return fmt.Errorf("task %d of job %d outlasts its alloc", p.Index, p.JobId)
			}
			if space = c.SpaceOf(alloc); !demand.FitsIn(space.Capacity.Minus(load.Amount)) {
				return fmt.Errorf("alloc %d overflows", p.AllocId)
			}
		}
		load.Add(demand, p.Gpus, 1)
		for _, device := range p.Gpus {
			if !slices.Contains(space.GPUs, device) || space.FreeOnGPU(load, device) < 0 {
				return fmt.Errorf("GPU %d of %s is overcommitted", device, m.Name)
			}
		}
	}
	return nil
}

func (c *Cell) verifyJob(job, rebuilt *Job) error {
	if job.Placed != rebuilt.Placed || job.Used != rebuilt.Used || job.Held != rebuilt.Held || job.deferred != rebuilt.deferred || len(job.perMachine) != len(rebuilt.perMachine) {
		return fmt.Errorf("the counts of %s have drifted", job.Name)
	}
	for _, number := range append(keptNumbers(job.Job), cmp.Or(job.Rollout.GetFallback(), job.Version)) {
		if c.versions[versionKey{job.Id, number}] == nil || len(job.Kept) > keptVersions+1 {
			return fmt.Errorf("%s has lost version %d, or keeps too many", job.Name, number)
		}
	}
	var pending uint32
	for index := range job.Replicas {
		placed, waiting := job.placements[index] != nil && !job.placements[index].Lost, job.tasks[index] != nil
		succeeded, failed := job.HasSucceeded(index), cell.Ranges(job.results.blockOf(index).GetFailed()).Contains(index)
		if count(placed, waiting, succeeded, failed, !job.HasTask(index) && !job.placements[index].Stopping()) > 1 {
			return fmt.Errorf("%s is in two states", cell.TaskName(job.Name, index))
		}
		_, leaving := job.Pair(index)
		ready := job.Active() && job.HasTask(index) && count(placed, leaving.Stopping(), succeeded, failed, job.tasks[index].GetNotBeforeMs() != 0) == 0
		if next, ok := job.NextPending(index); (ready && job.mayPlace()) != (ok && next == index) {
			return fmt.Errorf("%s is wrongly taken for pending, or passed over", cell.TaskName(job.Name, index))
		}
		if ready && !job.Waits() && !job.placements[index].GetLost() && c.pinningCopy(job, index) != nil {
			return fmt.Errorf("%s could start beside an unknown copy", cell.TaskName(job.Name, index))
		}
		pending += uint32(count(ready))
	}
	if pending != job.Pending() {
		return fmt.Errorf("%s counts %d pending, and has %d", job.Name, job.Pending(), pending)
	}
	if held := job.HeldTasks(); held > pending || held > 0 && job.Spec.Gang && held != job.Replicas {
		return fmt.Errorf("%s has room held for %d tasks, and %d pending", job.Name, held, pending)
	}
	if succeeded, _ := job.Finished(); job.Spec.Gang && job.LiveTasks() > 0 && job.LiveTasks()+succeeded != job.Replicas {
		return fmt.Errorf("only part of the gang %s is placed", job.Name)
	}
	for p := range job.Placements() {
		if err := c.verifyPair(job, p); err != nil {
			return fmt.Errorf("%s %w", cell.TaskName(job.Name, p.Index), err)
		}
		if p.Lost && (p.Stopping() || !c.machines[p.Machine].Unreachable || job.Spec.AtMostOnce) {
			return fmt.Errorf("%s is wrongly given up", cell.TaskName(job.Name, p.Index))
		}
		if unwanted := !job.Active() || !job.HasTask(p.Index) || p.Version < job.FirstVersion; unwanted && !p.Stopping() {
			return fmt.Errorf("%s is not wanted, and has not been told to stop", cell.TaskName(job.Name, p.Index))
		}
	}
	return nil
}

// verifyPair checks a placement against the other of its task.
func (c *Cell) verifyPair(job *Job, p *cell.Placement) error {
	staying, leaving := job.Pair(p.Index)
	switch spec := c.VersionOf(p).Spec; {
	case p.Gated && !p.Stopping() && !spec.Gang && leaving == nil:
		return errors.New("is gated with nothing to wait for")
	case p.Leaving == nil:
	case p.Lost || spec.Kind == cell.JobSpec_BATCH:
		return errors.New("cannot be leaving")
	case !p.Stopping() && (!p.Surges() || job.Spec.AtMostOnce || spec.AtMostOnce):
		return errors.New("may not run beside a successor")
	case p.Leaving.Way == cell.Leaving_STOP_FIRST && staying != nil && !staying.Gated && !staying.Inherited:
		return errors.New("is let start before its predecessor has ended")
	}
	return nil
}

// Equal reports whether two cells have the same stored records.
func (c *Cell) Equal(other *Cell) bool {
	byKey := func(c *Cell) map[string]*Record {
		records := map[string]*Record{}
		for _, record := range c.Records() {
			swap(&records, record.Key(), record, !record.Soft())
		}
		return records
	}
	return maps.EqualFunc(byKey(c), byKey(other), func(a, b *Record) bool { return proto.Equal(a, b) })
}
