package borgmaster

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/views"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// drainAPI serves the methods that users and machines have in common.
type drainAPI struct{}

func (drainAPI) Drain(ctx context.Context, request *api.DrainRequest) (*api.DrainReply, error) {
	reply := &api.DrainReply{}
	return reply, callOf(ctx).writeMachines(ctx, request.RequestId, request.Machines, reply, func(tx *state.Tx, name string) error {
		err := tx.Drain(name, request.Deadline)
		if err == nil {
			reply.Drains = append(reply.Drains, views.Drain(tx.Machine(name)))
		}
		return err
	})
}

func (drainAPI) Undrain(ctx context.Context, request *api.UndrainRequest) (*api.UndrainReply, error) {
	reply := &api.UndrainReply{}
	return reply, callOf(ctx).writeMachines(ctx, request.RequestId, request.Machines, reply, func(tx *state.Tx, name string) error {
		undone, err := tx.Undrain(name)
		if undone {
			reply.Machines = append(reply.Machines, name)
		}
		return err
	})
}

func (drainAPI) DescribeDrain(ctx context.Context, request *api.DescribeDrainRequest) (*api.DrainReply, error) {
	c, reply := callOf(ctx), &api.DrainReply{}
	names, err := c.machineNames(request.Machines)
	if err != nil {
		return nil, err
	}
	_, err = c.read(ctx, func(view *state.Cell) error {
		waits := views.NewDrainWaits(view, time.Now())
		for _, name := range names {
			m, err := view.FindMachine(name)
			if err != nil {
				return err
			}
			drain := views.Drain(m)
			drain.Waits, reply.Drains = waits.On(m), append(reply.Drains, drain)
		}
		return nil
	})
	return reply, err
}

// machineNames sorts the names, and lets a machine give none but its own.
func (c call) machineNames(names []string) ([]string, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	switch {
	case len(names) == 0:
		return nil, status.Error(codes.InvalidArgument, "name at least one machine")
	case c.who.Kind == identity.Machine && !slices.Equal(names, []string{c.who.Name}):
		return nil, status.Errorf(codes.PermissionDenied, "the machine %s speaks only for itself", c.who.Name)
	}
	return names, nil
}

// writeMachines changes all the machines or none. A machine acts as the cell does, since a user may have the same name.
func (c call) writeMachines(ctx context.Context, requestID string, names []string, reply proto.Message, change func(*state.Tx, string) error) error {
	names, err := c.machineNames(names)
	if err != nil {
		return err
	}
	command := func(tx *state.Tx) error {
		for _, name := range names {
			if err := change(tx, name); err != nil {
				return err
			}
		}
		return nil
	}
	if c.who.Kind != identity.Machine {
		return c.write(ctx, requestID, reply, command)
	}
	return c.do(ctx, "", func(tx *state.Tx) error {
		if err := c.allowed(tx.Cell); err != nil {
			return err
		}
		return command(tx)
	})
}
