package borgmaster

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/state"
)

func (userAPI) Trigger(ctx context.Context, request *api.TriggerRequest) (*api.TriggerReply, error) {
	c, reply := callOf(ctx), &api.TriggerReply{}
	jobs, err := c.jobNames(request.Job)
	if err != nil {
		return nil, err
	}
	if request.At != nil && request.At.CheckValid() != nil {
		return nil, status.Error(codes.InvalidArgument, "the scheduled time must be in the years 1 to 9999")
	}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) (err error) {
		at := tx.Now()
		if request.At != nil {
			at = request.At.AsTime()
		}
		reply.Run, err = tx.Trigger(jobs[0], at)
		return err
	})
}
