package verbs

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

func (a *app) unknownVerbs() *cobra.Command {
	request := &api.StopUnknownRequest{}
	stop := &cobra.Command{
		Use:   "stop {JOB[/INDEX]... | --all}",
		Short: "Stop unknown tasks",
		Long: `Stop tasks that machines run and that a restored cell does not know.

'borgcfg get unknown' lists them. Tasks of the same names that the cell does know
are left alone. To keep an unknown task instead, submit the job file that it came from.`,
		Example: "  borgcfg unknown stop ann/web\n  borgcfg unknown stop --all --machine m7",
		Args: func(verb *cobra.Command, args []string) error {
			switch {
			case request.All && len(args) > 0:
				return errors.New("give either names or --all")
			case request.All:
				return nil
			}
			return takesMany(subjectOperand)(verb, args)
		},
		ValidArgsFunction: a.completeEach(a.unknownNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			request.RequestId, request.Names = operate.NewRequestID(), args
			reply, err := operate.Call(ctx, a.session, a.session.Master.StopUnknown, request)
			if err == nil {
				a.console.Say("Stopping %s.", cell.Count(reply.Tasks, "unknown task"))
			}
			return err
		}),
	}
	stop.Flags().BoolVar(&request.All, "all", false, "stop every unknown task")
	stop.Flags().Var(checkedFlag(&request.Machine, "MACHINE", cell.CheckMachineName), "machine", "stop only those on this machine")
	completeFlag(stop, "machine", a.completeEach(a.machineNames))
	return family("unknown stop", "Stop tasks that a restored cell does not know", "what to do", stop)
}

func (a *app) unknownNames(ctx context.Context, typed string) ([]string, error) {
	names, err := listNames(ctx, a, a.session.Master.ListUnknown, (*api.UnknownPage).GetTasks, (*api.UnknownStatus).GetName)
	return namesOf(names, func(name string) string { return a.asTyped(name, typed) }), err
}
