package state

import (
	"bytes"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"borgcell/allocs"
	"borgcell/cell"
)

// Every command that could make a task pending, or that adds or ends an unknown placement, matches the two before
// it returns. So no scheduler ever sees a task as pending that an unknown placement could stand for or must hold back.

// whileUnknownRuns is the NotBeforeMs of a task that must not start beside an unknown copy.
const whileUnknownRuns = math.MaxInt64

func (tx *Tx) matchJob(job *Job) {
	if !tx.restored() {
		return
	}
	tx.gateOnMachines(job)
	for _, index := range slices.Sorted(maps.Keys(tx.unknown[job.Name])) {
		tx.matchTask(job.Name, index)
	}
}

// matchTask adopts an unknown copy of a task if one will do, and else holds the task back or lets it go.
func (tx *Tx) matchTask(jobName string, index uint32) {
	if !tx.restored() {
		return
	}
	job := tx.jobsByName[jobName]
	if job == nil {
		return
	}
	if len(tx.unknown[jobName][index]) > 0 && job.wants(index) {
		tx.adoptTask(job, index)
	}
	task, pinning := job.tasks[index], tx.pinningCopy(job, index)
	waits := pinning != nil && job.wants(index) && job.placements[index] == nil
	switch waited := task.GetNotBeforeMs() == whileUnknownRuns; {
	case waits:
		reason := "it is at_most_once, and an unknown copy of it runs on " + pinning.Placement.Machine
		if !waited || task.LastExit.Reason != reason {
			tx.releaseHolds(job)
			tx.put(taskRecord(&cell.Task{JobId: job.Id, Index: index, Past: task.GetPast(), LastExit: &cell.Exit{Reason: reason}, NotBeforeMs: whileUnknownRuns}))
		}
	case waited && task.Past == nil:
		tx.remove(taskRecord(task))
	case waited:
		tx.put(taskRecord(&cell.Task{JobId: job.Id, Index: index, Past: task.Past}))
	}
}

// wants reports whether the task has yet to finish.
func (j *Job) wants(index uint32) bool {
	return j.Active() && !j.Waits() && j.HasTask(index) && !j.HasFinished(index)
}

func (c *Cell) pinningCopy(job *Job, index uint32) *cell.Unknown {
	for _, unknown := range c.unknown[job.Name][index] {
		if job.Spec.AtMostOnce || unknown.AtMostOnce {
			return unknown
		}
	}
	return nil
}

// HeldBackBy returns the unknown placement for which the first of the job's tasks waits, if any does.
func (c *Cell) HeldBackBy(job *Job) *cell.Unknown {
	for _, index := range slices.Sorted(maps.Keys(c.unknown[job.Name])) {
		if job.tasks[index].GetNotBeforeMs() == whileUnknownRuns {
			return c.pinningCopy(job, index)
		}
	}
	return nil
}

// adoptTask takes a gang whole or not at all.
func (tx *Tx) adoptTask(job *Job, index uint32) {
	first, last := index, index
	if job.Spec.Gang {
		if first, last = 0, job.Replicas-1; len(tx.unknown[job.Name]) < int(job.Replicas) {
			return
		}
	}
	var heirs []*cell.Unknown
	var superseded *cell.Placement
	for index := first; index <= last; index++ {
		heir := tx.heirTo(job, index)
		if heir == nil || len(heirs) > 0 && !proto.Equal(heir.Placement.Past, heirs[0].Placement.Past) {
			return
		}
		if heirs = append(heirs, heir); job.placements[index] != nil {
			superseded = job.placements[index]
		}
	}
	if superseded != nil { // Its end matches the task again.
		tx.writeOff(tx.machines[superseded.Machine], superseded.Id, "it was replaced after the backup")
		return
	}
	tx.Try(func() bool {
		if tx.releaseHolds(job); job.Spec.Gang {
			tx.updateJob(job, func(record *cell.Job) { record.GangPast = heirs[0].Placement.Past })
		}
		return !slices.ContainsFunc(heirs, func(heir *cell.Unknown) bool { return !tx.adopt(job, heir) })
	})
}

// heirTo returns the latest unknown copy of a task that could be adopted, or nil.
func (c *Cell) heirTo(job *Job, index uint32) *cell.Unknown {
	for _, unknown := range slices.Backward(c.unknown[job.Name][index]) {
		if c.Obstacle(unknown) == "" {
			return unknown
		}
	}
	return nil
}

// Obstacle says why an unknown placement cannot become the task of its name, or returns "" if only the rest of its gang is lacking.
func (c *Cell) Obstacle(unknown *cell.Unknown) string {
	p, job, m := unknown.Placement, c.jobsByName[unknown.Job], c.machines[unknown.Placement.Machine]
	switch {
	case p.Stopping():
		return p.StopReason
	case job == nil:
		return "the cell has no such job"
	case !job.Active():
		return "its job is down or has finished"
	case !job.HasTask(p.Index):
		return "its job has only " + cell.Count(job.Size(), "task")
	case job.Spec.EveryMachine && job.CountOn(m) > 0:
		return "its machine has another task of the job"
	case !job.Spec.Gang && !job.wants(p.Index):
		return "its task has finished"
	case !bytes.Equal(unknown.Fingerprint, c.fingerprintOf(job, p.Index)) || !matchesSpec(unknown, job.Spec):
		return "it runs another version of its job"
	case m.Unreachable:
		return "its machine is unreachable"
	}
	// A later placement shows that the cell had given up the earlier one. But that is taken for gone only where it would be anyway.
	if known := job.placements[p.Index]; known != nil && (known.Id > p.Id || !c.machines[known.Machine].Unreachable || c.pinned(known)) {
		return "its task is also placed on " + known.Machine
	}
	if alloc, set := m.Placements[p.AllocId], c.AllocSet(job.Spec); job.Spec.Alloc != "" {
		if alloc == nil || alloc.Stopping() || set == nil || alloc.JobId != set.Id {
			return "its alloc is not one of the cell's"
		}
		if bound, _ := allocs.Bind(p.Index, set.Replicas); bound != alloc.Index && !job.IsBatch() {
			return "its task belongs in another alloc"
		}
	}
	if c.clashes(m, unknown) {
		return "another task has its port, its GPU or its room in the alloc"
	}
	return ""
}

func (c *Cell) fingerprintOf(job *Job, index uint32) []byte {
	if job.Spec.Overrides[index] != nil {
		return job.Spec.ForTask(index).Fingerprint()
	}
	return c.versions[versionKey{job.Id, job.Version}].fingerprint()
}

// matchesSpec checks what the rest of the cell takes for granted of a placement.
func matchesSpec(unknown *cell.Unknown, spec *cell.JobSpec) bool {
	p := unknown.Placement
	return len(p.Ports) == len(spec.Ports) && (p.AllocId != 0) == (spec.Alloc != "") && p.Opportunistic() == spec.Opportunistic && unknown.Resources.Amount() == spec.Resources.Amount()
}

// clashes reports whether a placement that the cell believes in has what the unknown one uses.
func (c *Cell) clashes(m *Machine, unknown *cell.Unknown) bool {
	p, demand := unknown.Placement, unknown.Resources.Amount()
	if len(p.Ports)+len(p.Gpus) == 0 && p.AllocId == 0 {
		return false
	}
	var load cell.Load
	load.Add(demand, p.Gpus, 1)
	for _, other := range m.Placements {
		if other.Stopping() {
			continue
		}
		if slices.ContainsFunc(other.Ports, func(port uint32) bool { return slices.Contains(p.Ports, port) }) {
			return true
		}
		if other.AllocId == p.AllocId {
			load.Add(c.Occupant(other).Demand, other.Gpus, 1)
		}
	}
	space := m.Space
	if p.AllocId != 0 {
		if space = c.SpaceOf(m.Placements[p.AllocId]); !load.FitsIn(space.Capacity) {
			return true
		}
	}
	return slices.ContainsFunc(p.Gpus, func(device uint32) bool {
		return !slices.Contains(space.GPUs, device) || space.FreeOnGPU(&load, device) < 0
	})
}

// adopt makes an unknown placement that of a task which has none. Its borglet goes by the id alone, and notices nothing.
func (tx *Tx) adopt(job *Job, unknown *cell.Unknown) bool {
	p, m := proto.CloneOf(unknown.Placement), tx.machines[unknown.Placement.Machine]
	if !job.wants(p.Index) || tx.clashes(m, unknown) { // With an earlier member of its gang.
		return false
	}
	p.JobId, p.Version = job.Id, job.Version
	p.VersionIncarnation = tx.VersionOf(p).Incarnation
	tx.remove(unknownRecord(unknown))
	if task := job.tasks[p.Index]; task != nil {
		tx.remove(taskRecord(task))
	}
	tx.put(placementRecord(p))
	tx.logUnknown("adopted", unknown, "it was placed after the backup")
	if job.Spec.Kind == cell.JobSpec_ALLOC_SET {
		for _, inside := range sortedValues(m.Unknown) {
			if inside.Placement.AllocId == p.Id {
				tx.matchTask(inside.Job, inside.Placement.Index)
			}
		}
	}
	return true
}
