package verbs

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

func (a *app) backup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the whole cell in a file",
		Long: `Save the whole cell in a file: jobs, users, quota, machines, packages and history.

The file holds the cell's key, so whoever reads it owns the cell. An earlier backup
of the same name is replaced only once the new one is complete.
'borgmaster restore' makes a cell of it again.`,
		Example: "  borgcfg backup cell.backup",
		Args: takes(1, operand{"FILE", func(text string) error {
			if text == "" || text == "-" {
				return errors.New("a backup goes to a file, where it can be checked: give its name")
			}
			return nil
		}}),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			saved, err := a.session.Backup(ctx, args[0])
			if err != nil {
				return err
			}
			a.console.Say("Saved the cell %s as of %s in %s (%s, with %s and %s).", saved.Manifest.Cell, console.Clock(saved.Manifest.Time.AsTime()),
				args[0], cell.FormatSize(saved.Size), cell.Count(int(saved.Contents.Packages), "package"), cell.Count(int(saved.Contents.Events), "event"))
			for _, name := range saved.Contents.MissingPackages {
				a.console.Say("No master has the package %s, so the backup lacks it: submit its job again.", name)
			}
			a.console.Say("The file holds the cell's key: whoever reads it owns the cell.")
			return nil
		}),
	}
}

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
	stop.Flags().Var(flagOf(&request.Machine, "MACHINE", func(text string) (string, error) { return text, cell.CheckMachineName(text) }), "machine", "stop only those on this machine")
	completeFlag(stop, "machine", a.completeEach(a.machineNames))
	return family("unknown stop", "Stop tasks that a restored cell does not know", "what to do", stop)
}

func (a *app) unknown(ctx context.Context, name string) ([]*api.UnknownStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListUnknown, &api.ListRequest{Name: name}, (*api.UnknownPage).GetTasks)
}

func (a *app) unknownNames(ctx context.Context, typed string) ([]string, error) {
	tasks, err := a.unknown(ctx, "")
	return namesOf(tasks, func(task *api.UnknownStatus) string { return a.asTyped(task.Name, typed) }), err
}
