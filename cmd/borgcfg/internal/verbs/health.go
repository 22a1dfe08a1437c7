package verbs

import (
	"context"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

// showHealth still fails for a cell that cannot be reached, but first says what it can of each master.
func (a *app) showHealth(ctx context.Context) error {
	health, err := operate.Call(ctx, a.session, a.session.Master.Health, &api.HealthRequest{})
	if exit.Code(err) == exit.Unreachable {
		health = outage(ctx)
	}
	if health != nil {
		if failure := a.write(&view.CellReport{Health: health}); err == nil {
			return failure
		}
	}
	return err
}

func outage(ctx context.Context) *api.CellHealth {
	_, credentials, err := client.FindCredentials()
	if err != nil {
		return nil
	}
	keyring, err := credentials.Keyring()
	if err != nil {
		return nil
	}
	return operate.Outage(ctx, credentials.Masters, keyring.ToMaster())
}
