package operate

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
	"borgcell/cmd/internal/exit"
)

// blockRows is how many rows of an answer are kept before any is shown.
const blockRows = 10_000

// Query passes on an answer in blocks, the last of which is marked. If the stream breaks before the first, it starts again.
func (s *Session) Query(ctx context.Context, request *api.QueryRequest, show func(block *api.QueryPage) error) error {
	shown := 0
	return s.persist(ctx, func() error {
		var rows []*api.QueryRow
		err := receive(ctx, s, s.Master.Query, request, func(page *api.QueryPage) error {
			if rows = append(rows, page.Rows...); len(rows) < blockRows && !page.Last {
				return nil
			}
			page.Rows, rows, shown = rows, nil, shown+len(rows)
			return show(page)
		})
		if shown > 0 && status.Code(err) == codes.Unavailable {
			return exit.Errorf(exit.Unreachable, "the list broke off after %d rows: %s", shown, status.Convert(err).Message())
		}
		return err
	})
}

// Changes is how an answer differs from the one before.
type Changes struct {
	Columns []*api.QueryColumn
	// Removed holds rows as they were when they last matched.
	Added, Changed, Removed []*api.QueryRow
	// First marks the first answer, all of whose rows are added.
	First bool
	// Gap says that events came faster than they could be sent.
	Gap bool
}

// OnlyGrows reports whether a watch is of the latest events, to which rows are only added.
func OnlyGrows(request *api.QueryRequest) bool {
	return request.Kind == "events" && request.Sort+request.GroupBy+request.Sum == ""
}

// WatchQuery shows an answer, and then each change. It goes on through an outage, and then shows what changed meanwhile.
func (s *Session) WatchQuery(ctx context.Context, request *api.QueryRequest, show func(Changes) error) error {
	request = proto.CloneOf(request)
	var known []*api.QueryRow
	var latestKey string
	first := true
	return s.persist(ctx, func() error {
		var rows []*api.QueryRow
		return receive(ctx, s, s.Master.Query, request, func(page *api.QueryPage) error {
			if rows = append(rows, page.Rows...); !page.Last {
				return nil
			}
			changes := Changes{Columns: page.Columns, First: first}
			if OnlyGrows(request) {
				changes.Gap = !first && page.More && rows[0].Key > latestKey
				changes.Added = slices.DeleteFunc(rows, func(row *api.QueryRow) bool { return row.Key <= latestKey })
				if request.Limit, request.Offset = api.MostWatched, 0; len(changes.Added) > 0 { // The next stream must reach back over the outage.
					latestKey = changes.Added[len(changes.Added)-1].Key
				}
			} else {
				changes.compare(known, rows)
				known = rows
			}
			if rows, first = nil, false; changes.First || len(changes.Added)+len(changes.Changed)+len(changes.Removed) > 0 {
				return show(changes)
			}
			return nil
		})
	})
}

func (c *Changes) compare(before, after []*api.QueryRow) {
	left := make(map[string]*api.QueryRow, len(before))
	for _, row := range before {
		left[row.Key] = row
	}
	for _, row := range after {
		if old := left[row.Key]; old == nil {
			c.Added = append(c.Added, row)
		} else if old.Digest != row.Digest {
			c.Changed = append(c.Changed, row)
		}
		delete(left, row.Key)
	}
	for _, row := range before {
		if left[row.Key] != nil {
			c.Removed = append(c.Removed, row)
		}
	}
}
