package borgmaster

import (
	"context"

	"borgcell/borgmaster/health"
	"borgcell/cell/api"
	"borgcell/state"
)

func (userAPI) Health(ctx context.Context, _ *api.HealthRequest) (reply *api.CellHealth, err error) {
	c := callOf(ctx)
	usage := c.usageOf(ctx, func(view *state.Cell, want func(string)) {
		for m := range view.Machines() {
			want(m.Name)
		}
	})
	_, err = c.read(ctx, func(view *state.Cell) error {
		reply = health.Totals(view, usage)
		reply.Cell, reply.User, reply.Role, reply.Masters = c.Cell(), c.who.Name, view.RoleOf(c.who.Name), c.describeMasters(view)
		return nil
	})
	return reply, err
}
