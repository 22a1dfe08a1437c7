package borgmaster

import (
	"context"
	"slices"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// taskMark changes whenever a task's launches might.
type taskMark struct {
	staying, leaving *cell.Placement
	waiting          *cell.Task
	run              uint32
	over             bool
}

// launches is the placements of a task that have launched it, oldest first, but ending with those that have not ended.
type launches struct {
	mark       taskMark
	placements []*cell.Placement
}

func (r *logRelay) markOf(index uint32) (mark taskMark, record *cell.Job, head *state.Commit) {
	head = r.view.Read(func(view *state.Cell) {
		mark.over = true
		if job := view.JobNamed(r.job); job != nil {
			taskState := views.TaskState(job, index)
			staying, leaving := job.Pair(index)
			mark, record = taskMark{staying, leaving, job.Task(index), job.FirstVersion, taskState == "" || views.Finished(taskState)}, job.Job
		}
	})
	return mark, record, head
}

func (r *logRelay) launchesOf(ctx context.Context, index uint32) (launches, error) {
	mark, job, head := r.markOf(index)
	if job == nil {
		return launches{mark: mark}, nil
	}
	placements, err := r.endedPlacements(ctx, head.Position, job, index, index)
	found := launches{mark, placements}
	for _, live := range []*cell.Placement{mark.leaving, mark.staying} {
		if live != nil && live.Version >= job.FirstVersion && found.placement(live.Id) == nil {
			found.placements = append(found.placements, live)
		}
	}
	found.placements = slices.DeleteFunc(found.placements, func(p *cell.Placement) bool {
		progress := p.Progress
		if progress != nil && (r.request.Sidecar != "" || r.request.Check) { // Those begin before the task's command.
			return false
		}
		return progress.GetStartedMs() == 0 && progress.GetRestarts() == 0 && !progress.GetExit().OwnFailure()
	})
	return found, err
}

func (r *logRelay) changedLaunches(ctx context.Context, index uint32, since taskMark) (launches, error) {
	for {
		mark, _, head := r.markOf(index)
		if mark != since {
			return r.launchesOf(ctx, index)
		}
		if err := awaitCommit(ctx, head.Followed(), 0); err != nil {
			return launches{}, err
		}
	}
}

func (l launches) placement(id uint64) *cell.Placement {
	for _, p := range l.placements {
		if p.Id == id {
			return p
		}
	}
	return nil
}

func startOf(p *cell.Placement, restarts uint32) *api.LogCursor {
	return &api.LogCursor{Index: p.Index, PlacementId: p.Id, Restarts: restarts}
}

// latest returns the last launch or the one before it, or nil if there is none.
func (l launches) latest(previous bool) *api.LogCursor {
	for _, p := range slices.Backward(l.placements) {
		switch restarts := p.Progress.Restarts; {
		case !previous:
			return startOf(p, restarts)
		case restarts > 0:
			return startOf(p, restarts-1)
		}
		previous = false
	}
	return nil
}

// after returns the launch that follows one, the first if that is nil, or nil if there is none yet.
func (l launches) after(cursor *api.LogCursor) *api.LogCursor {
	switch last, kept := l.placement(cursor.GetPlacementId()), l.placement(l.mark.staying.GetId()); {
	case last == nil:
	case last.Progress.Restarts > cursor.Restarts:
		return startOf(last, cursor.Restarts+1)
	case last == kept:
		return nil
	case withdrawn(last) && kept != nil && kept.Id < last.Id: // The task that it was to replace goes on.
		return startOf(kept, kept.Progress.Restarts)
	}
	for _, p := range l.placements {
		if p.Id > cursor.GetPlacementId() && !withdrawn(p) {
			return startOf(p, 0)
		}
	}
	return nil
}

func withdrawn(p *cell.Placement) bool { return p.Leaving.GetWay() == cell.Leaving_WITHDRAWN }
