package borgmaster

import (
	"cmp"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/outsiders"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/schedulers/protocol"
	"borgcell/state"
)

// schedulingAPI serves protocol.Scheduling.
type schedulingAPI struct {
	protocol.UnsafeSchedulingServer
}

// schedulerName returns the name that the caller schedules under, if it may.
func (c call) schedulerName(asked string) (string, error) {
	name := cmp.Or(asked, c.who.Name)
	if err := cell.CheckLabel(name); err != nil {
		return "", status.Error(codes.InvalidArgument, err.Error())
	}
	return name, c.mayActFor(name)
}

// Follow is the leader's to answer, since only that knows what machines have reclaimed. Any other master relays it.
func (schedulingAPI) Follow(request *protocol.FollowRequest, stream protocol.Scheduling_FollowServer) error {
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	c := callOf(ctx)
	name, err := c.schedulerName(request.Scheduler)
	if err != nil {
		return err
	}
	reign, err := c.awaitLeader(ctx)
	if err != nil {
		return err
	}
	if t := c.awaitTerm(ctx, reign); t != nil {
		defer context.AfterFunc(t.over, func() { end(errNotLeading) })()
		return t.outsiders.Follow(ctx, name, t.view, stream.Send)
	}
	if reign.Mine || identity.Caller(ctx).Kind == identity.Master {
		return errNotLeading
	}
	return c.peers.callLeader(onBehalf(ctx), reign, func(during context.Context, leader grpc.ClientConnInterface) error {
		feed, err := protocol.NewSchedulingClient(leader).Follow(during, request)
		for err == nil {
			var update *protocol.Update
			if update, err = feed.Recv(); err == nil {
				err = outsiders.Send(stream.Send).Within(ctx, update)
			}
		}
		return err
	})
}

func (schedulingAPI) Claim(ctx context.Context, request *protocol.ClaimRequest) (*protocol.ClaimReply, error) {
	c := callOf(ctx)
	name, err := c.schedulerName(request.Scheduler)
	if err != nil {
		return nil, err
	}
	verdicts, err := c.term.outsiders.Claim(ctx, name, request.Claims, func(command func(*state.Tx) error) error {
		return c.do(ctx, "", func(tx *state.Tx) error {
			if err := c.allowed(tx.Cell); err != nil { // A revocation may be in this very batch.
				return err
			}
			return command(tx)
		})
	})
	if err != nil {
		return nil, err
	}
	c.meters.countClaims(c.meters.outsiderLabel(name), verdicts.Outcome)
	return &protocol.ClaimReply{Refusals: verdicts.Refusals, Sequence: c.sequence()}, nil
}

func (schedulingAPI) Offers(ctx context.Context, request *protocol.OffersRequest) (*protocol.OffersReply, error) {
	c := callOf(ctx)
	name, err := c.schedulerName(request.Scheduler)
	if err != nil {
		return nil, err
	}
	offers, err := c.term.outsiders.Offers(ctx, name, c.view, request)
	if err == nil {
		_, err = c.check() // The wait may have outlasted the right.
	}
	return &protocol.OffersReply{Offers: offers}, err
}

func (userAPI) ListSchedulers(ctx context.Context, request *api.ListSchedulersRequest) (*api.SchedulerPage, error) {
	c, page := callOf(ctx), &api.SchedulerPage{}
	_, err := c.read(ctx, func(view *state.Cell) (err error) {
		page.Schedulers, err = named("scheduler", request.Name, c.term.outsiders.Statuses(view), (*api.SchedulerStatus).GetName,
			func(s *api.SchedulerStatus) *api.SchedulerStatus { return s })
		return err
	})
	return page, err
}
