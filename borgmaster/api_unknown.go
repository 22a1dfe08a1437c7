package borgmaster

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// findUnknown returns, each once, the unknown placements that go by the names. No names means all.
func (c call) findUnknown(view *state.Cell, names ...string) ([]*cell.Unknown, error) {
	wanted := map[*cell.Unknown]bool{}
	for _, text := range names {
		name, err := c.parseName(text)
		if err != nil {
			return nil, err
		}
		found, err := view.FindUnknown(name)
		if err != nil {
			return nil, err
		}
		for _, unknown := range found {
			wanted[unknown] = true
		}
	}
	return slices.DeleteFunc(view.Unknowns(), func(unknown *cell.Unknown) bool { return len(names) > 0 && !wanted[unknown] }), nil
}

func (userAPI) ListUnknown(request *api.ListRequest, stream api.Master_ListUnknownServer) error {
	var names []string
	if request.Name != "" {
		names = append(names, request.Name)
	}
	return list(stream.Context(), func(view *state.Cell) (statuses []*api.UnknownStatus, err error) {
		found, err := callOf(stream.Context()).findUnknown(view, names...)
		for _, unknown := range found {
			statuses = append(statuses, views.Unknown(view, unknown))
		}
		return statuses, err
	}, func(page []*api.UnknownStatus) error { return stream.Send(&api.UnknownPage{Tasks: page}) })
}

func (userAPI) StopUnknown(ctx context.Context, request *api.StopUnknownRequest) (*api.StopUnknownReply, error) {
	if request.All == (len(request.Names) > 0) {
		return nil, status.Error(codes.InvalidArgument, "name the jobs or tasks to stop, or ask for all, but not both")
	}
	c, reply := callOf(ctx), &api.StopUnknownReply{}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		found, err := c.findUnknown(tx.Cell, request.Names...)
		if err == nil && request.Machine != "" {
			_, err = tx.FindMachine(request.Machine)
		}
		if err != nil {
			return err
		}
		for _, unknown := range found {
			if request.Machine == "" || request.Machine == unknown.Placement.Machine {
				tx.StopUnknown(unknown)
				reply.Tasks++
			}
		}
		return nil
	})
}
