package verbs

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
)

// getAddresses is the part of get that shows what the name service says of a job.
func (a *app) getAddresses() *cobra.Command {
	q := kind(a, "addresses", "Where a job's healthy tasks are, as DNS and templates have it", nil, nil, view.Addresses)
	q.requires(jobOperand, a.jobNames)
	q.Aliases, q.nothing = []string{"address", "endpoints"}, "No task is healthy."
	q.Flag("watch").Usage = "show them again whenever they change; as JSON, one array on each line"
	// What configures a proxy wants each list whole, and at once.
	q.watchAll = func(ctx context.Context) error { return a.session.WatchAddresses(ctx, q.request.Name, a.showAddresses) }
	return q.Command
}

func (a *app) showAddresses(list cell.Endpoints) error {
	addresses := make([]*api.AddressStatus, len(list))
	for i, endpoint := range list {
		addresses[i] = api.AddressOf(endpoint)
	}
	if a.output.isJSON() {
		return view.WriteJSONLine(a.console.Out, view.Array(addresses))
	}
	if a.console.Say("%s: %s", time.Now().Format("15:04:05.000"), cell.Count(len(list), "healthy task")); len(list) == 0 {
		return nil
	}
	return view.Addresses(addresses).Write(a.console.Out)
}
