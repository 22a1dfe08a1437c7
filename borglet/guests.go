package borglet

import (
	"context"
	"errors"

	"borgcell/borglet/health"
	"borgcell/cell"
)

func (a *agent) commandProbe(*task, *cell.HealthCheck) health.Probe {
	return func(context.Context) error { return errors.New("this borglet cannot run a command check") }
}
