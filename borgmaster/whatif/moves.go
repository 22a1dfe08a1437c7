package whatif

import (
	"borgcell/cell"
	"borgcell/state"
)

const (
	causeEvicted  = "evicted"
	causeLost     = "lost"
	causeDrained  = "drained"
	causeDeadline = "deadline"
	causeMoved    = "moved"
	causeStopped  = "stopped"
)

// moves follows, from the commits, the tasks that were placed before the change and have to leave their machines.
type moves struct {
	cell *state.Cell
	// lastID is that of the youngest placement before the change.
	lastID uint64
	byJob  map[uint64]*jobMoves
	// excused holds the jobs that stop tasks of their own accord: those of the files, and those that were rolling out already.
	excused map[uint64]bool
}

type jobMoves struct {
	byIndex map[uint32]*move
	// down counts those that served before and do not now, and worst is the most that it has been.
	down, worst int
}

type move struct {
	from     *cell.Placement
	priority uint32
	cause    string
	// taker is the job that it was evicted for.
	taker        string
	served, down bool
}

func newMoves(c *state.Cell) *moves {
	ms := &moves{cell: c, lastID: c.Meta().LastId, byJob: map[uint64]*jobMoves{}, excused: map[uint64]bool{}}
	for _, job := range c.Rolling() {
		ms.excuse(job)
	}
	return ms
}

func (ms *moves) excuse(job *state.Job) { ms.excused[job.Id] = true }

func (ms *moves) of(p *cell.Placement) *move {
	if job := ms.byJob[p.JobId]; job != nil {
		return job.byIndex[p.Index]
	}
	return nil
}

func (ms *moves) add(p *cell.Placement, cause string) *move {
	if ms.byJob[p.JobId] == nil {
		ms.byJob[p.JobId] = &jobMoves{byIndex: map[uint32]*move{}}
	}
	served := p.Progress.GetPhase() == cell.Progress_RUNNING && !p.Progress.Unready
	m := &move{from: p, cause: cause, served: served, priority: ms.cell.PriorityOf(p)}
	ms.byJob[p.JobId].byIndex[p.Index] = m
	return m
}

// clear adds all that is on machines that are lost or drained.
func (ms *moves) clear(machines []*state.Machine, cause string) {
	for _, m := range machines {
		for _, p := range m.Placements {
			if !p.Stopping() && !p.Lost && !m.Placements[p.AllocId].GetLost() && p.Id <= ms.lastID && ms.of(p) == nil {
				ms.add(p, cause)
				ms.review(p)
			}
		}
	}
	for _, job := range ms.byJob {
		job.worst = max(job.worst, job.down)
	}
}

// force marks what is still on machines whose drain has come to its deadline.
func (ms *moves) force(machines []*state.Machine) {
	for _, m := range machines {
		for _, p := range m.Placements {
			if move := ms.of(p); move != nil && move.from.Id == p.Id && !ms.cell.Job(p.JobId).Spec.EveryMachine {
				move.cause = causeDeadline
			}
		}
	}
}

func (ms *moves) watch(changes *state.Changes) {
	var victims []*move
	var touched []*jobMoves
	for _, record := range changes.Records {
		p := record.GetPlacement()
		if p == nil || ms.cell.Job(p.JobId) == nil {
			continue
		}
		switch leaves := p.Stopping() || p.Leaving != nil; {
		case !leaves && !record.Deleted: // A task is placed, or grows, right after its victims are stopped.
			for _, victim := range victims {
				victim.taker = ms.cell.Job(p.JobId).Name
			}
			victims = nil
		case !leaves || p.Id > ms.lastID || ms.of(p) != nil || ms.wasLost(p):
		case p.Evicted:
			victims = append(victims, ms.add(p, causeEvicted))
		case ms.excused[p.JobId]:
		case p.Leaving != nil:
			ms.add(p, causeMoved)
		default:
			ms.add(p, causeStopped)
		}
		if ms.of(p) != nil {
			ms.review(p)
			touched = append(touched, ms.byJob[p.JobId])
		}
	}
	for _, job := range touched {
		job.worst = max(job.worst, job.down)
	}
}

// wasLost is for a placement that is no move: the change itself has made one of each on the machines that it loses.
func (ms *moves) wasLost(p *cell.Placement) bool {
	m := ms.cell.Machine(p.Machine)
	return m == nil || m.Unreachable
}

// review notes whether a task that moves is down now.
func (ms *moves) review(p *cell.Placement) {
	job, moves := ms.cell.Job(p.JobId), ms.byJob[p.JobId]
	m := moves.byIndex[p.Index]
	down := m.served && job.Active() && job.HasTask(p.Index) && !serves(ms.cell, job, p.Index)
	if down && !m.down {
		moves.down++
	} else if m.down && !down {
		moves.down--
	}
	m.down = down
}

func serves(c *state.Cell, job *state.Job, index uint32) bool {
	staying, leaving := job.Pair(index)
	return staying.Serving() && !c.Machine(staying.Machine).Unreachable || leaving.Serving() && !c.Machine(leaving.Machine).Unreachable
}
