package state

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// unknownSpec makes the room of an unknown placement count as that of a service which nothing may evict.
var unknownSpec = &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Priority: new(uint32(math.MaxUint32))}

func (c *Cell) setUnknown(unknown *cell.Unknown, keep bool) *cell.Unknown {
	p, m := unknown.Placement, c.machines[unknown.Placement.Machine]
	old := swap(&m.Unknown, p.Id, unknown, keep)
	count := func(u *cell.Unknown, sign int) {
		m.count(u.Placement, &version{Version: &cell.Version{Spec: unknownSpec}, demand: u.Resources.Amount()}, sign)
	}
	// A new slice, so that one which is being walked stays as it is.
	tasks := c.unknown[unknown.Job]
	copies := slices.DeleteFunc(slices.Clone(tasks[p.Index]), func(other *cell.Unknown) bool { return other == old })
	if old != nil {
		count(old, -1)
	}
	if keep {
		count(unknown, 1)
		copies = append(copies, unknown)
		slices.SortFunc(copies, func(a, b *cell.Unknown) int { return cmp.Compare(a.Placement.Id, b.Placement.Id) })
	}
	swap(&tasks, p.Index, copies, len(copies) > 0)
	swap(&c.unknown, unknown.Job, tasks, len(tasks) > 0)
	c.touch(m)
	return old
}

func (t *Trial) addUnknown() {
	for _, unknown := range t.machine.Unknown {
		if p := unknown.Placement; p.Stopping() || p.Opportunistic() {
			continue
		} else if p.AllocId == 0 {
			t.Add(Occupant{p, unknownSpec, unknown.Resources.Amount()})
		} else {
			t.countPorts(p, 1)
		}
	}
}

// UnknownJobs yields the name of each job that has unknown tasks, and how many.
func (c *Cell) UnknownJobs() iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for job, tasks := range c.unknown {
			if !yield(job, len(tasks)) {
				return
			}
		}
	}
}

// Unknowns returns the unknown placements by job, index and age.
func (c *Cell) Unknowns() (all []*cell.Unknown) {
	for _, tasks := range sortedValues(c.unknown) {
		for _, copies := range sortedValues(tasks) {
			all = append(all, copies...)
		}
	}
	return all
}

// FindUnknown returns the unknown placements of a job or a task, or an error for the user if there are none.
func (c *Cell) FindUnknown(name cell.Name) ([]*cell.Unknown, error) {
	tasks, text := c.unknown[name.JobName()], name.JobName()
	found := slices.Concat(sortedValues(tasks)...)
	if name.IsTask {
		found, text = slices.Clone(tasks[name.Index]), cell.TaskName(text, name.Index)
	}
	if len(found) == 0 {
		return nil, status.Errorf(codes.NotFound, "no unknown task goes by %s", text)
	}
	return found, nil
}

// StopUnknown orders an unknown placement stopped. It holds its room until its borglet reports the end.
func (tx *Tx) StopUnknown(unknown *cell.Unknown) {
	if !unknown.Placement.Stopping() {
		stopping := proto.CloneOf(unknown)
		stopping.Placement.StopReason = "an admin stopped it"
		tx.put(unknownRecord(stopping))
		tx.logUnknown("unknown", stopping, "this run is told to stop")
	}
}

func (tx *Tx) reportUnknown(old *cell.Unknown, progress *cell.Progress) {
	unknown := proto.CloneOf(old)
	unknown.Placement.Progress, unknown.Placement.ReportedMs = progress, tx.now
	if tx.put(unknownRecord(unknown)); progress.Phase == cell.Progress_ENDED {
		tx.endUnknown(unknown, EndReason(unknown.Placement))
	}
}

func (tx *Tx) endUnknown(unknown *cell.Unknown, reason string) {
	tx.remove(unknownRecord(unknown))
	tx.logUnknown("unknown", unknown, "this run has ended: "+reason)
	tx.matchTask(unknown.Job, unknown.Placement.Index)
}

func (tx *Tx) logUnknown(kind string, unknown *cell.Unknown, message string) {
	p := unknown.Placement
	tx.log(&cell.Event{Kind: kind, Job: unknown.Job, Index: &p.Index, Machine: p.Machine, Message: message})
}
