package borgmaster

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/views"
	"borgcell/cell/api"
	"borgcell/state"
)

func (userAPI) Steer(ctx context.Context, request *api.SteerRequest) (*api.SteerReply, error) {
	c := callOf(ctx)
	jobs, err := c.jobNames(request.Job)
	if err != nil {
		return nil, err
	}
	reply := &api.SteerReply{Job: jobs[0]}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error { return tx.Steer(jobs[0], request.Action) })
}

func (userAPI) Restart(ctx context.Context, request *api.RestartRequest) (*api.JobChange, error) {
	c := callOf(ctx)
	name, err := c.parseName(request.Name)
	if err != nil {
		return nil, err
	}
	reply := &api.JobChange{Name: name.JobName(), Action: api.JobChange_UPDATE}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) (err error) {
		if reply.Disrupted, err = tx.Restart(name); err == nil {
			reply.Version = tx.JobNamed(reply.Name).Version
		}
		return err
	})
}

func (userAPI) Rollback(ctx context.Context, request *api.RollbackRequest) (*api.RollbackReply, error) {
	c, reply := callOf(ctx), &api.RollbackReply{}
	jobs, err := c.jobNames(request.Job)
	if err != nil {
		return nil, err
	}
	if request.DryRun {
		request.RequestId = ""
	}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) (err error) {
		reply.Change, reply.Restores, err = tx.RollBack(jobs[0], request)
		return err
	})
}

func (userAPI) ListVersions(request *api.ListRequest, stream api.Master_ListVersionsServer) error {
	c := callOf(stream.Context())
	jobs, err := c.jobNames(request.Name)
	if err != nil {
		return err
	}
	var versions []*api.VersionStatus
	_, err = c.read(stream.Context(), func(view *state.Cell) error {
		job, err := view.OwnJob(c.who.Name, jobs[0])
		if err != nil {
			return err
		} else if job.IsBatch() {
			return status.Errorf(codes.FailedPrecondition, "%s is a batch job, and only a service keeps versions", job.Name)
		}
		versions = views.Versions(view, job)
		return nil
	})
	for i := 0; i < len(versions) && err == nil; i++ { // Each may be a quarter of the most that a message holds.
		err = stream.Send(&api.VersionPage{Versions: versions[i : i+1]})
	}
	return err
}
