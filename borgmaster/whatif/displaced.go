package whatif

import (
	"cmp"
	"maps"
	"slices"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// These keep a reply small, and quick to make: an explanation looks at every machine.
const (
	maxDisplacements = 1000
	tasksNamedEach   = 100
	tasksNamed       = 10_000
	maxExplained     = 50
)

type fate string

const (
	placed  fate = "placed"
	pending fate = "pending"
	pinned  fate = "pinned"
	gone    fate = "gone"
	// stays is for a move that was called off.
	stays fate = ""
)

func (f fate) addTo(fates *api.Fates) {
	fates.Tasks++
	switch f {
	case placed:
		fates.Placed++
	case pending:
		fates.Pending++
	case pinned:
		fates.Pinned++
	default:
		fates.Gone++
	}
}

// fateOf also returns the machine of a task that is placed again, or why one is pinned.
func (t *trial) fateOf(job *state.Job, m *move) (_ fate, detail string) {
	c, index := t.Cell, m.from.Index
	p, _ := job.Pair(index)
	if !job.Active() || !job.HasTask(index) || job.Spec.EveryMachine && (m.cause == causeLost || m.cause == causeDrained) {
		return gone, ""
	}
	if p != nil && !p.Stopping() && !c.Machine(p.Machine).Unreachable {
		switch {
		case p.Id != m.from.Id:
			return placed, p.Machine
		case m.cause == causeMoved:
			return stays, ""
		}
	}
	switch anchor := c.AnchorOf(job, index); {
	case anchor.Machine != nil && (anchor.Machine.Unreachable || anchor.Machine.Drain != nil):
		return pinned, cell.TaskName(job.Name, index) + " cannot leave " + anchor.Machine.Name + ", which has " + anchor.Data + "."
	case p == nil || !c.Machine(p.Machine).Unreachable || !c.Pinned(p):
		return pending, ""
	case job.Spec.Anchored():
		return pinned, cell.TaskName(job.Name, index) + " cannot leave " + p.Machine + ", which has its data."
	case job.Spec.AtMostOnce:
		return pinned, job.Name + " is at_most_once, so it waits until its machine is back or forgotten."
	}
	return pinned, job.Name + " is tied by its alloc to a task that is at_most_once, so it waits until its machine is back or forgotten."
}

// group is a Displacement and the moves that it counts, by index.
type group struct {
	*api.Displacement
	job   *state.Job
	moves []*move
}

func (t *trial) groupsOf(job *state.Job, moves *jobMoves) (groups []*group) {
	for _, index := range slices.Sorted(maps.Keys(moves.byIndex)) {
		m := moves.byIndex[index]
		fate, detail := t.fateOf(job, m)
		if fate == stays {
			continue
		}
		at := slices.IndexFunc(groups, func(g *group) bool { return g.Cause == m.cause && g.EvictedFor == m.taker && g.Priority == m.priority })
		if at < 0 {
			at, groups = len(groups), append(groups, &group{job: job, Displacement: &api.Displacement{
				Job: job.Name, Owner: job.Spec.Owner, Priority: m.priority, Cause: m.cause, EvictedFor: m.taker, Fates: &api.Fates{},
			}})
		}
		g := groups[at]
		fate.addTo(g.Fates)
		fate.addTo(t.reply.Totals)
		if g.moves = append(g.moves, m); fate == pinned {
			g.Reason = cmp.Or(g.Reason, detail)
		}
	}
	return groups
}

func (t *trial) reportDisplaced() {
	t.reply.Totals = &api.Fates{}
	var groups []*group
	for _, id := range slices.Sorted(maps.Keys(t.moves.byJob)) {
		if job := t.Cell.Job(id); job != nil {
			groups = append(groups, t.groupsOf(job, t.moves.byJob[id])...)
			t.reportOutage(job, t.moves.byJob[id])
		}
	}
	evictions := map[uint32]uint32{}
	for _, g := range groups {
		if g.Cause == causeEvicted {
			evictions[g.Priority] += g.Fates.Tasks
		}
	}
	for _, priority := range slices.Backward(slices.Sorted(maps.Keys(evictions))) {
		t.reply.Evictions = append(t.reply.Evictions, &api.WhatIfReply_Evictions{Priority: priority, Tasks: evictions[priority]})
	}
	unplaced := func(g *group) uint32 { return min(g.Fates.Pending+g.Fates.Pinned, 1) }
	slices.SortStableFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(unplaced(b), unplaced(a)), cmp.Compare(b.Priority, a.Priority), cmp.Compare(b.Fates.Tasks, a.Fates.Tasks), cmp.Compare(a.Job, b.Job), cmp.Compare(a.Cause, b.Cause))
	})
	shown, names := groups[:min(len(groups), maxDisplacements)], tasksNamed
	for i, g := range shown {
		names -= t.nameTasks(g, min(names, tasksNamedEach))
		if g.Fates.Pending > 0 && i < maxExplained {
			g.Reason = t.whyPending(g.job)
		}
		t.reply.Displaced = append(t.reply.Displaced, g.Displacement)
	}
	t.reply.Omitted = uint32(len(groups) - len(shown))

	slices.SortStableFunc(t.reply.Outages, func(a, b *api.Outage) int {
		return cmp.Or(cmp.Compare(uint64(b.AtEnd)*uint64(a.Replicas), uint64(a.AtEnd)*uint64(b.Replicas)), cmp.Compare(b.AtWorst, a.AtWorst))
	})
	if more := len(t.reply.Outages) - maxDisplacements; more > 0 {
		t.reply.Outages = t.reply.Outages[:maxDisplacements]
		t.note("Another %s would fall below budget.", cell.Count(more, "service"))
	}
}

func (t *trial) nameTasks(g *group, most int) int {
	for _, m := range g.moves[:min(len(g.moves), most)] {
		fate, detail := t.fateOf(g.job, m)
		task := &api.Displacement_Task{Name: cell.TaskName(g.Job, m.from.Index), From: m.from.Machine, Fate: string(fate)}
		if g.Tasks = append(g.Tasks, task); fate == placed {
			task.To = detail
		}
	}
	return len(g.Tasks)
}

func (t *trial) whyPending(job *state.Job) string {
	if job.Spec.Scheduler != "" {
		return outside(job)
	}
	// The tasks of an alloc that is lost become pending only when that has been replaced.
	if job.Spec.Alloc != "" && job.Pending() == 0 {
		if set := t.Cell.AllocSet(job.Spec); set != nil {
			job = set
		}
	}
	return schedulers.Explain(t.Cell, job, t.Now).Summary
}

// reportOutage adds to the tasks that the change takes down those that were down already.
func (t *trial) reportOutage(job *state.Job, moves *jobMoves) {
	if moves.worst == 0 || job.Spec.Kind != cell.JobSpec_SERVICE || job.Spec.EveryMachine || !job.Active() {
		return
	}
	already := 0
	if job.Placed.Serving < int(job.Size()) || t.Cell.UnreachableCount() > len(t.reply.Lost) {
		for _, index := range t.Cell.Unavailable(job, t.Now) {
			if m := moves.byIndex[index]; (m == nil || !m.served) && !serves(t.Cell, job, index) {
				already++
			}
		}
	}
	if budget := job.Spec.Budget(job.Size()); already+moves.worst > budget {
		t.reply.Outages = append(t.reply.Outages, &api.Outage{
			Job: job.Name, Replicas: job.Size(), MaxUnavailable: uint32(budget), AtWorst: uint32(already + moves.worst), AtEnd: uint32(already + moves.down),
		})
	}
}

func outside(job *state.Job) string {
	return job.Name + " is placed by the outside scheduler " + job.Spec.Scheduler + ", which is not simulated."
}
