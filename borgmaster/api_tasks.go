package borgmaster

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/query"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// taskRange is the tasks of a job from one index up to another.
type taskRange struct {
	job        string
	first, end uint32
}

// findTasks resolves the name of a job or of a task.
func findTasks(view *state.Cell, name cell.Name) (taskRange, error) {
	job, err := view.FindJob(name.JobName())
	switch {
	case err != nil:
		return taskRange{}, err
	case !name.IsTask:
		return allTasks(job), nil
	case views.TaskState(job, name.Index) == "" && (job.Spec.EveryMachine || len(job.Vacant) > 0):
		return taskRange{}, status.Errorf(codes.NotFound, "%s has no task %d: see `borgcfg get tasks %[1]s`", job.Name, name.Index)
	case views.TaskState(job, name.Index) == "":
		return taskRange{}, status.Errorf(codes.NotFound, "%s has %s, counted from 0: there is no task %d", job.Name, cell.Count(job.Replicas, "task"), name.Index)
	}
	return taskRange{job.Name, name.Index, name.Index + 1}, nil
}

func allTasks(job *state.Job) taskRange {
	tasks := taskRange{job: job.Name, end: job.Replicas}
	if job.Placed.Stopping > 0 { // Some may be beyond a count that was lowered.
		for p := range job.Placements() {
			tasks.end = max(tasks.end, p.Index+1)
		}
	}
	return tasks
}

// taskRanges returns, in order, the tasks that a name stands for: with none, those of all jobs
// that are not down, and with @MACHINE those that are placed there.
func (c call) taskRanges(ctx context.Context, text string) (ranges []query.Range, err error) {
	add := func(tasks taskRange) {
		ranges = append(ranges, query.Range{Job: tasks.job, First: tasks.first, End: tasks.end})
	}
	_, err = c.read(ctx, func(view *state.Cell) error {
		if machine, found := strings.CutPrefix(text, "@"); found {
			return tasksOn(view, machine, add)
		} else if text == "" {
			jobs, err := findJobs(view, nil)
			for _, job := range jobs {
				add(allTasks(job))
			}
			return err
		}
		name, err := c.parseName(text)
		if err != nil {
			return err
		}
		tasks, err := findTasks(view, name)
		if add(tasks); err == nil {
			for _, run := range view.LiveRuns(view.JobNamed(tasks.job)) {
				add(allTasks(run))
			}
		}
		return err
	})
	slices.SortFunc(ranges, func(a, b query.Range) int { return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.First, b.First)) })
	return slices.Compact(ranges), err // A task that is being replaced may be on one machine twice.
}

func tasksOn(view *state.Cell, machine string, add func(taskRange)) error {
	m, err := view.FindMachine(machine)
	if err != nil {
		return err
	}
	for _, p := range m.Placements {
		add(taskRange{view.Job(p.JobId).Name, p.Index, p.Index + 1})
	}
	return nil
}

func (userAPI) ListTasks(request *api.ListTasksRequest, stream api.Master_ListTasksServer) error {
	return query.ListTasks(stream.Context(), callOf(stream.Context()).querySource(), request, stream.Send)
}

// endedPlacements returns at least those that had ended by a position.
func (c call) endedPlacements(ctx context.Context, by *api.Position, job *cell.Job, first, last uint32) ([]*cell.Placement, error) {
	if err := c.history.Await(ctx, by.Sequence); err != nil {
		return nil, err
	}
	return c.history.Ended(job, first, last)
}

// readTasks shows look the job that a name is of, and the tasks that it stands for.
func (c call) readTasks(ctx context.Context, text string, look func(cell.Name, *state.Job, taskRange)) (cell.Name, error) {
	name, err := c.parseName(text)
	if err != nil {
		return name, err
	}
	_, err = c.read(ctx, func(view *state.Cell) error {
		tasks, err := findTasks(view, name)
		if err == nil {
			look(name, view.JobNamed(tasks.job), tasks)
		}
		return err
	})
	return name, err
}
