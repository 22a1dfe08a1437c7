package borgmaster

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/history"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const (
	defaultEvents = 100
	maxEvents     = 100_000
)

func (userAPI) ListEvents(request *api.ListEventsRequest, stream api.Master_ListEventsServer) error {
	if request.Limit > maxEvents {
		return status.Errorf(codes.InvalidArgument, "the limit is at most %d events", maxEvents)
	}
	var events []*api.EventStatus
	err := callOf(stream.Context()).scanEvents(stream.Context(), request, history.Place{}, func(_ history.Place, event *api.EventStatus) bool {
		events = append(events, event)
		return len(events) < int(cmp.Or(request.Limit, defaultEvents))
	})
	if err != nil {
		return err
	}
	slices.Reverse(events)
	return sendPages(events, func(page []*api.EventStatus) error { return stream.Send(&api.EventPage{Events: page}) })
}

// scanEvents yields the events before a place that match a request, whatever its limit: latest first, as the caller
// may see them, until each returns false. A job that neither the cell nor its history knows is NOT_FOUND.
func (c call) scanEvents(ctx context.Context, request *api.ListEventsRequest, before history.Place, each func(history.Place, *api.EventStatus) bool) error {
	filter, err := c.eventFilter(request)
	if err != nil {
		return err
	}
	var floors history.Floors
	var unknown error
	head, err := c.read(ctx, func(view *state.Cell) error {
		if floors = view.Meta().GetHistoryFloors(); filter.Job != "" {
			_, unknown = view.FindJob(filter.Job)
		}
		return nil
	})
	if err == nil {
		err = c.history.Await(ctx, head.Position.Sequence)
	}
	if err == nil && unknown != nil {
		err = c.history.Scan(ctx, history.Filter{Job: filter.Job}, floors, func(history.Place, *cell.Event) bool {
			unknown = nil
			return false
		})
	}
	if err := cmp.Or(err, unknown); err != nil {
		return err
	}
	filter.Before = cmp.Or(before, history.Place{Sequence: head.Position.Sequence + 1})
	return c.history.Scan(ctx, filter, floors, func(at history.Place, event *cell.Event) bool {
		shown := views.Event(event)
		if event.PrivateMessage != "" && c.isPrivyTo(event.Concerns()) {
			shown.Message = event.PrivateMessage
		}
		return each(at, shown)
	})
}

// isPrivyTo reports whether the caller may act for an owner, or if that is empty is an admin.
func (c call) isPrivyTo(owner string) (privy bool) {
	c.view.Read(func(view *state.Cell) {
		privy = view.RequireAdmin(c.who.Name) == nil || owner != "" && view.MayActFor(c.who.Name, owner) == nil
	})
	return privy
}

func (c call) eventFilter(request *api.ListEventsRequest) (history.Filter, error) {
	filter := history.Filter{Machine: request.Machine, Owner: request.Owner, Actor: request.Actor, Kinds: request.Kinds, Causes: request.Causes}
	if request.Name != "" {
		name, err := c.parseName(request.Name)
		if err != nil {
			return filter, err
		}
		if filter.Job = name.JobName(); name.IsTask {
			filter.Index = &name.Index
		}
	}
	filter.Since, filter.Until = request.Period()
	if err := request.Check(); err != nil {
		return filter, status.Error(codes.InvalidArgument, err.Error())
	}
	return filter, nil
}
