package borgmaster

import (
	"context"
	"fmt"
	"runtime/debug"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/history"
	"borgcell/borgmaster/query"
	"borgcell/cell/api"
)

// queryOrigin marks the calls that a query makes. They are part of its turn, and would wait for ever for one of their own.
const queryOrigin = "a query"

func (userAPI) Query(request *api.QueryRequest, stream api.Master_QueryServer) (err error) {
	c := callOf(stream.Context())
	defer c.survive("the query", &err)
	return query.Run(stream.Context(), c.querySource(), request, stream.Send)
}

// survive is deferred by work that changes nothing, and turns its panic into an error. The caller would otherwise
// take its question to one master after another, and end them all.
func (c call) survive(work string, err *error) {
	if cause := recover(); cause != nil {
		c.log.Error(work+" failed", "cause", cause, "stack", string(debug.Stack()))
		*err = status.Errorf(codes.Internal, "%s failed, which is a bug: the master's log has more", work)
	}
}

// querySource shows a query what the caller may see.
func (c call) querySource() query.Source {
	return query.Source{
		View: c.view, API: actingConnection{c.inProcess.connection, c.who, queryOrigin}, Budget: &c.queryBudget, Tasks: c.taskRanges, Ended: c.endedPlacements,
		Usage: c.usageOf,
		Events: func(ctx context.Context, request *api.ListEventsRequest, each func(string, *api.EventStatus) bool) error {
			return c.scanEvents(ctx, request, history.Place{}, func(at history.Place, event *api.EventStatus) bool {
				return each(fmt.Sprintf("%016x.%08x", at.Sequence, at.Number), event)
			})
		},
	}
}
