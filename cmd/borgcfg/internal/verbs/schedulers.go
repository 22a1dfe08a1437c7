package verbs

import (
	"context"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

var schedulerOperand = operand{"SCHEDULER", cell.CheckLabel}

func (a *app) schedulers(ctx context.Context, name string) ([]*api.SchedulerStatus, error) {
	page, err := operate.Call(ctx, a.session, a.session.Master.ListSchedulers, &api.ListSchedulersRequest{Name: name})
	return page.GetSchedulers(), err
}
