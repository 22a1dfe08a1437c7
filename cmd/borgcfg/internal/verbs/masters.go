package verbs

import (
	"context"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

func (a *app) master() *cobra.Command {
	return family("master remove", "Take a master out of the cell", "what to do", &cobra.Command{
		Use:   "remove ADDRESS",
		Short: "Take a master out of the cell, for good",
		Long: `Take a master out of the cell, for good, given its address from 'borgcfg get masters'.

One that is running hands over and exits. It is refused if the rest would have no majority.
To put a new master in a dead one's place, 'borgmaster serve --join TOKEN --replace ADDRESS' does both.`,
		Args:              takes(1, nonEmpty("ADDRESS")),
		ValidArgsFunction: a.completeFirst(a.masterAddresses),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			reply, err := operate.Call(ctx, a.session, a.session.Master.RemoveMaster, &api.RemoveMasterRequest{RequestId: operate.NewRequestID(), Address: args[0]})
			if err == nil {
				a.console.Say("Removed the master at %s. The cell has %s, and can lose %d.", args[0], cell.Count(reply.Masters, "master"), (reply.Masters-1)/2)
			}
			return err
		}),
	})
}

func (a *app) masterAddresses(ctx context.Context, _ string) ([]string, error) {
	about, err := a.describe(ctx)
	return namesOf(about.GetMasters(), (*api.MasterStatus).GetAddress), err
}
