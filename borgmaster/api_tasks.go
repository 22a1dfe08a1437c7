package borgmaster

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// indexesPerRead bounds how long a listing holds the view when few tasks match.
const indexesPerRead = 16 * pageSize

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

func (userAPI) ListTasks(request *api.ListTasksRequest, stream api.Master_ListTasksServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	var ranges []taskRange
	_, err := c.read(ctx, func(view *state.Cell) error {
		if request.Name == "" {
			jobs, err := findJobs(view, nil)
			for _, job := range jobs {
				ranges = append(ranges, allTasks(job))
			}
			return err
		}
		name, err := c.parseName(request.Name)
		if err != nil {
			return err
		}
		tasks, err := findTasks(view, name)
		if ranges = append(ranges, tasks); err == nil {
			for _, run := range view.LiveRuns(view.JobNamed(tasks.job)) {
				ranges = append(ranges, allTasks(run))
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	slices.SortFunc(ranges, func(a, b taskRange) int { return cmp.Compare(a.job, b.job) })
	left := int(cmp.Or(request.Limit, math.MaxInt32))
	for _, tasks := range ranges {
		for tasks.first < tasks.end && left > 0 {
			page, err := c.nextTasks(ctx, &tasks, request.States, min(left, pageSize))
			if err == nil && len(page) > 0 {
				err = stream.Send(&api.TaskPage{Tasks: page})
			}
			if err != nil {
				return err
			}
			left -= len(page)
		}
	}
	return nil
}

// nextTasks describes up to limit tasks from the start of the range, and moves the range past them.
func (c call) nextTasks(ctx context.Context, tasks *taskRange, states []string, limit int) ([]*api.TaskStatus, error) {
	var page []*api.TaskStatus
	var record *cell.Job
	finished := map[uint32]*api.TaskStatus{}
	head := c.view.Read(func(view *state.Cell) {
		job := view.JobNamed(tasks.job)
		if job == nil || len(states) > 0 && !slices.ContainsFunc(states, func(state string) bool { return views.MayHaveTasks(job, state) }) {
			tasks.first = tasks.end
			return
		}
		record = job.Job
		for end := min(tasks.end, tasks.first+indexesPerRead); tasks.first < end && len(page) < limit; tasks.first++ {
			taskState := views.TaskState(job, tasks.first)
			if taskState == "" || len(states) > 0 && !slices.Contains(states, taskState) {
				continue
			}
			if page = append(page, views.Task(view, job, tasks.first)); views.Finished(taskState) {
				finished[tasks.first] = page[len(page)-1]
			}
		}
	})
	if len(finished) == 0 {
		return page, nil
	}
	indexes := slices.Sorted(maps.Keys(finished))
	ended, err := c.endedPlacements(ctx, head.Position, record, indexes[0], indexes[len(indexes)-1])
	c.view.Read(func(view *state.Cell) {
		for _, p := range ended { // The last of each task prevails.
			if task := finished[p.Index]; task != nil && views.MayHaveEnded(task, p) {
				var keepMs int64
				if m := view.Machine(p.Machine); m != nil {
					keepMs = m.Info.KeepFinishedMs
				}
				views.AddEnd(task, p, keepMs)
			}
		}
	})
	return page, err
}

// endedPlacements returns at least those that had ended by a position.
func (c call) endedPlacements(ctx context.Context, by *api.Position, job *cell.Job, first, last uint32) ([]*cell.Placement, error) {
	if err := c.history.Await(ctx, by.Sequence); err != nil {
		return nil, err
	}
	return c.history.Ended(job, first, last)
}
