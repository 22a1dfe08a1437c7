package borgmaster

import (
	"context"
	"fmt"

	"borgcell/borgmaster/history"
	"borgcell/borgmaster/query"
	"borgcell/cell/api"
)

// queryOrigin marks the calls that a query makes. They are part of its turn, and would wait for ever for one of their own.
const queryOrigin = "a query"

func (userAPI) Query(request *api.QueryRequest, stream api.Master_QueryServer) error {
	return query.Run(stream.Context(), callOf(stream.Context()).querySource(), request, stream.Send)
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
