package views

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// DrainState returns draining, drained or up, whether or not the machine answers.
func DrainState(m *state.Machine) string {
	switch {
	case m.Drain == nil:
		return "up"
	case m.Drain.Phase == cell.Drain_DRAINED:
		return "drained"
	}
	return "draining"
}

// Drain describes a machine's drain, without what it waits for.
func Drain(m *state.Machine) *api.DrainStatus {
	return &api.DrainStatus{Machine: m.Name, State: DrainState(m), Deadline: timestamp(m.Drain.GetDeadlineMs()), Tasks: m.Drain.GetTasks(), Left: uint32(m.Tasks())}
}

// DrainWaits says what the tasks on draining machines wait for. It surveys the cell at most once for each job.
type DrainWaits struct {
	cell     *state.Cell
	now      time.Time
	homeless map[*state.Job]string
}

// NewDrainWaits returns one that holds while the cell does not change.
func NewDrainWaits(c *state.Cell, now time.Time) *DrainWaits {
	return &DrainWaits{c, now, map[*state.Job]string{}}
}

type wait struct {
	cause, reason string
	blocks        bool
}

// On returns the waits of one machine, by job.
func (w *DrainWaits) On(m *state.Machine) (waits []*api.DrainStatus_Wait) {
	if m.Drain == nil {
		return nil
	}
	type group struct {
		job string
		wait
	}
	indexes := map[group][]uint32{}
	for _, p := range m.Placements {
		key := group{w.cell.Job(p.JobId).Name, w.of(m, p)}
		indexes[key] = append(indexes[key], p.Index)
	}
	for _, unknown := range m.Unknown {
		key := group{unknown.Job, wait{"unknown", "the cell has not known it since the restore, so it runs until the deadline or `borgcfg unknown stop`", true}}
		indexes[key] = append(indexes[key], unknown.Placement.Index)
	}
	for key, tasks := range indexes {
		slices.Sort(tasks)
		waits = append(waits, &api.DrainStatus_Wait{Job: key.job, Indexes: tasks, Cause: key.cause, Reason: key.reason, Blocks: key.blocks})
	}
	slices.SortFunc(waits, func(a, b *api.DrainStatus_Wait) int {
		return cmp.Or(cmp.Compare(a.Job, b.Job), slices.Compare(a.Indexes, b.Indexes), cmp.Compare(a.Cause, b.Cause))
	})
	return waits
}

// Obstacle returns a service that holds a machine's drain up, and why. It looks only at the few that have been there longest.
func (w *DrainWaits) Obstacle(m *state.Machine) (job, reason string) {
	const most = 4
	looked := 0
	for _, id := range slices.Sorted(maps.Keys(m.Placements)) {
		p := m.Placements[id]
		if job := w.cell.Job(p.JobId); !job.IsBatch() && !job.Spec.EveryMachine && !p.Stopping() && looked < most {
			looked++
			if wait := w.of(m, p); wait.blocks {
				return job.Name, wait.reason
			}
		}
	}
	return "", ""
}

func (w *DrainWaits) of(m *state.Machine, p *cell.Placement) wait {
	job := w.cell.Job(p.JobId)
	switch {
	case p.Stopping() && m.Unreachable:
		return wait{"unreachable", "its machine does not answer: bring that back, or `borgcfg forget " + m.Name + "`", true}
	case p.Stopping():
		return wait{"stopping", "it is stopping", false}
	case w.cell.Paused():
		return wait{"restore", "the cell moves nothing until its machines have reported since the restore", true}
	case p.Queued() && !m.Unreachable:
		return wait{"stopping", "it is being taken from the queue", false}
	case job.Spec.EveryMachine:
		return wait{"last", "it runs on every machine, and so goes last", false}
	case w.cell.Tied(p) || p.AllocId != 0 && w.cell.Tied(m.Placements[p.AllocId]):
		return wait{"pinned", "a volume pins it to the machine, so it runs until the deadline, and again after undrain", true}
	case job.IsBatch():
		return wait{"batch", "it may run until it has finished, or until the deadline", true}
	case p.AllocId != 0 && p.Leaving == nil && m.Placements[p.AllocId].GetLeaving() == nil:
		return wait{"replacement", "it moves with its alloc", false}
	case p.Leaving != nil:
		return w.forSuccessor(job, p)
	}
	return w.toBegin(job, p)
}

func (w *DrainWaits) forSuccessor(job *state.Job, p *cell.Placement) wait {
	successor, _ := job.Pair(p.Index)
	switch {
	case successor == nil && job.Spec.Alloc == "" && w.noPlace(job) != "":
		return wait{"room", "no machine can take its replacement: " + w.noPlace(job), true}
	case successor == nil:
		return wait{"replacement", "its replacement is about to be placed", false}
	case successor.Progress.GetQuickExits() > 0 && !successor.Serving():
		return wait{"replacement", fmt.Sprintf("its replacement on %s does not stay up: %s", successor.Machine, successor.Progress.Exit.GetReason()), true}
	case job.Spec.Kind == cell.JobSpec_ALLOC_SET && successor.Serving():
		return wait{"replacement", "the tasks inside it have yet to move or finish", false}
	}
	slow := w.now.Sub(time.UnixMilli(successor.PlacedMs)) > slowStart && !successor.Serving()
	return wait{"replacement", "its replacement on " + successor.Machine + " is not healthy yet", slow}
}

// slowStart is how long a replacement may take before it is named as holding up a drain.
const slowStart = 10 * time.Second

// toBegin is for a task whose replacement has not begun.
func (w *DrainWaits) toBegin(job *state.Job, p *cell.Placement) wait {
	obstacle := w.cell.SurgeObstacle(p, w.now)
	switch {
	case obstacle == "" || !p.Serving():
	case job.Spec.Alloc == "" && w.noPlace(job) != "":
		return wait{"room", "it must stop first, since " + obstacle + ", and no machine could then take it: " + w.noPlace(job), true}
	case w.cell.Spare(job, w.now) == 0:
		return wait{"budget", fmt.Sprintf("it must stop first, since %s, and the job has %d unavailable and a max_unavailable of %d",
			obstacle, len(w.cell.Unavailable(job, w.now)), job.Spec.Budget(job.Size())), true}
	case w.cell.InnerObstacle(p, w.now) != "":
		return wait{"budget", "it must stop first, since " + obstacle + ", and " + w.cell.InnerObstacle(p, w.now), true}
	}
	return wait{"replacement", "it is about to be replaced", false}
}

func (w *DrainWaits) noPlace(job *state.Job) string {
	reason, known := w.homeless[job]
	if !known && !w.cell.HasPlaceFor(job, w.now) {
		reason = schedulers.RuledOut(w.cell, job, w.now)
	}
	w.homeless[job] = reason
	return reason
}
