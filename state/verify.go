package state

import (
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
	for m := range c.Machines() {
		problems = append(problems, c.verifyMachine(m))
	}
	for _, job := range c.jobs {
		problems = append(problems, c.verifyJob(job, rebuilt.jobs[job.Id]))
	}
	for key, v := range c.versions {
		if job := c.jobs[key.job]; job == nil || v.placements != rebuilt.versions[key].placements || v.placements == 0 && key.number != job.Version {
			problems = append(problems, fmt.Errorf("version %v is miscounted or unused", key))
		}
	}
	summary := func(c *Cell) string {
		used := maps.Clone(c.used)
		maps.DeleteFunc(used, func(_ string, amount cell.Amount) bool { return amount == cell.Amount{} })
		return fmt.Sprint(c.capacity, c.unreachable, c.endedJobs, used, len(c.rolling), len(c.deferring), len(c.bySource), len(c.classes), len(c.sets))
	}
	if got, want := summary(c), summary(rebuilt); got != want {
		problems = append(problems, fmt.Errorf("the cell's totals are %s, and should be %s", got, want))
	}
	return errors.Join(problems...)
}

func (c *Cell) verifyMachine(m *Machine) error {
	var used cell.Amount
	ports := map[uint32]struct{}{}
	for _, p := range m.Placements {
		if c.jobs[p.JobId].placements[p.Index] != p {
			return fmt.Errorf("task %d of job %d is placed twice", p.Index, p.JobId)
		}
		used = used.Plus(c.VersionOf(p).Spec.Resources.Amount())
		for _, port := range p.Ports {
			if _, taken := ports[port]; taken {
				return fmt.Errorf("port %d of %s is given out twice", port, m.Name)
			}
			ports[port] = struct{}{}
		}
	}
	if used != m.Used || !maps.Equal(ports, m.ports) {
		return fmt.Errorf("%s counts %v and %v, and holds %v and %v", m.Name, m.Used, m.ports, used, ports)
	}
	return nil
}

func (c *Cell) verifyJob(job, rebuilt *Job) error {
	if job.Placed != rebuilt.Placed || job.Used != rebuilt.Used || job.deferred != rebuilt.deferred || len(job.perMachine) != len(rebuilt.perMachine) {
		return fmt.Errorf("the counts of %s have drifted", job.Name)
	}
	var pending uint32
	for index := range job.Replicas {
		placed, waiting := job.placements[index] != nil, job.tasks[index] != nil
		succeeded, failed := cell.Ranges(job.Succeeded).Contains(index), cell.Ranges(job.Failed).Contains(index)
		if count(placed, waiting, succeeded, failed) > 1 {
			return fmt.Errorf("%s is in two states", cell.TaskName(job.Name, index))
		}
		ready := job.Active() && count(placed, succeeded, failed, job.tasks[index].GetNotBeforeMs() != 0) == 0
		if next, ok := job.NextPending(index); ready != (ok && next == index) {
			return fmt.Errorf("%s is wrongly taken for pending, or passed over", cell.TaskName(job.Name, index))
		}
		pending += uint32(count(ready))
	}
	if pending != job.Pending() {
		return fmt.Errorf("%s counts %d pending, and has %d", job.Name, job.Pending(), pending)
	}
	for _, p := range job.placements {
		if unwanted := !job.Active() || p.Index >= job.Replicas || p.Version < job.FirstVersion; unwanted && !p.Stopping() {
			return fmt.Errorf("%s is not wanted, and has not been told to stop", cell.TaskName(job.Name, p.Index))
		}
	}
	return nil
}

func count(conditions ...bool) int {
	return len(slices.DeleteFunc(conditions, func(holds bool) bool { return !holds }))
}

// Equal reports whether two cells have the same records.
func (c *Cell) Equal(other *Cell) bool {
	byKey := func(c *Cell) map[string]*Record {
		records := map[string]*Record{}
		for _, record := range c.Records() {
			records[record.Key()] = record
		}
		return records
	}
	return maps.EqualFunc(byKey(c), byKey(other), func(a, b *Record) bool { return proto.Equal(a, b) })
}
