package borgmaster

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/control"
	"borgcell/borgmaster/views"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// userAPI serves api.Master.
type userAPI struct {
	api.UnsafeMasterServer
	drainAPI
}

const maxRemoved = 10_000

func (userAPI) Stop(ctx context.Context, request *api.StopRequest) (*api.StopReply, error) {
	c := callOf(ctx)
	jobs, err := c.jobNames(request.Jobs...)
	if err != nil {
		return nil, err
	}
	reply := &api.StopReply{Jobs: jobs}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		stop := tx.Stop
		if request.Forget {
			stop = tx.ForgetJob
		}
		for _, job := range jobs {
			if err := stop(job); err != nil {
				return err
			}
		}
		return nil
	})
}

func (userAPI) Scale(ctx context.Context, request *api.ScaleRequest) (*api.ScaleReply, error) {
	c := callOf(ctx)
	jobs, err := c.jobNames(request.Job)
	if err != nil {
		return nil, err
	}
	if len(request.Remove) > 0 && request.Replicas > 0 || len(request.Remove) > maxRemoved {
		return nil, status.Errorf(codes.InvalidArgument, "give either a number of tasks, or up to %d tasks to remove", maxRemoved)
	}
	reply := &api.ScaleReply{Job: jobs[0]}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) (err error) {
		if len(request.Remove) > 0 {
			reply.Before, err = tx.RemoveTasks(jobs[0], request.Remove)
		} else {
			reply.Before, err = tx.Scale(jobs[0], request.Replicas)
		}
		if err == nil {
			reply.After = tx.JobNamed(jobs[0]).Size()
		}
		return err
	})
}

func (userAPI) Why(ctx context.Context, request *api.WhyRequest) (explanation *api.Explanation, err error) {
	c := callOf(ctx)
	name, err := c.parseName(request.Job)
	if err != nil {
		return nil, err
	}
	_, err = c.read(ctx, func(view *state.Cell) error {
		job, err := view.FindJob(name.JobName())
		if err == nil {
			explanation = schedulers.Explain(view, job, time.Now())
			explanation.Unhealthy = views.Unwell(job)
			c.term.outsiders.Explain(view, job, explanation)
			explanation.Rollout = control.ExplainRollout(view, job, time.Now())
		}
		return err
	})
	return explanation, err
}

func (userAPI) ListJobs(request *api.ListRequest, stream api.Master_ListJobsServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	var names []string
	_, err := c.read(ctx, func(view *state.Cell) (err error) {
		if request.Name == "" {
			for job := range view.Jobs() {
				names = append(names, job.Name)
			}
		} else if names, err = c.jobNames(request.Name); err == nil {
			_, err = view.FindJob(names[0])
		}
		return err
	})
	if err != nil {
		return err
	}
	jobs := describeInTurns(c.view, names, func(view *state.Cell, name string) *api.JobStatus {
		if job := view.JobNamed(name); job != nil {
			return views.Job(view, job)
		}
		return nil
	})
	return sendPages(jobs, func(page []*api.JobStatus) error { return stream.Send(&api.JobPage{Jobs: page}) })
}

// findJobs returns the named jobs, or with no names all that are not down.
func findJobs(view *state.Cell, names []string) ([]*state.Job, error) {
	var jobs []*state.Job
	for _, name := range names {
		job, err := view.FindJob(name)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, job)
	}
	if len(names) == 0 {
		for job := range view.Jobs() {
			if !job.Stopped {
				jobs = append(jobs, job)
			}
		}
	}
	return jobs, nil
}
