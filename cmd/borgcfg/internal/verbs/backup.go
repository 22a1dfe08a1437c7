package verbs

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cmd/internal/console"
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
