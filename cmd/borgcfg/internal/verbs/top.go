package verbs

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/operate"
)

func (a *app) top() *cobra.Command {
	var sort string
	var limit uint32
	verb := &cobra.Command{
		Use:   "top [JOB]",
		Short: "Show which tasks use the most CPU or memory",
		Long: `Show which tasks use the most CPU or memory, as their machines last sampled them.

A task's reservation is what is kept for it. In the production band and above it sinks
from the request towards what the task needs, and other work runs in the difference.
The totals are of all the tasks, shown or not.`,
		Example:           "  borgcfg top\n  borgcfg top crunch --sort ram --limit 5",
		SuggestFor:        []string{"stats"},
		Args:              takes(0, subjectOperand),
		ValidArgsFunction: a.completeFirst(a.subjectNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			tasks, err := operate.List(ctx, a.session, a.session.Master.ListUsage, &api.ListRequest{Name: strings.Join(args, "")}, (*api.UsagePage).GetTasks)
			if err != nil {
				return err
			}
			if len(tasks) == 0 && !a.output.isJSON() {
				a.console.Say("No running task has been sampled yet.")
				return nil
			}
			by := cell.CPU
			if sort == cell.RAM.String() {
				by = cell.RAM
			}
			return a.write(view.NewTopReport(tasks, by, limit))
		}),
	}
	addChoice(verb, &sort, "sort", "", "the use to sort by (default cpu)", cell.CPU.String(), cell.RAM.String())
	verb.Flags().Uint32Var(&limit, "limit", 20, "show the first `N`")
	a.addOutput(verb)
	return verb
}
