package main

import (
	"errors"
	"runtime"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"borgcell/borgmaster"
	"borgcell/cell"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
)

func restoreCommand() *cobra.Command {
	var config borgmaster.Config
	command := &cobra.Command{
		Use:   "restore SOURCE --dir FOLDER",
		Short: "Make a cell again from a backup, or from the folder of a stopped master",
		Long: `Make a cell of one master in a new folder, for 'borgmaster serve' to run.

SOURCE is a backup file, or the folder of a stopped master, which is left as it is.
The cell keeps its key, so machines and users' credentials go on working, and it
adopts the tasks that are running. Machines that it has polled refuse the old masters.`,
		Example: "  borgmaster restore cell.backup --dir /var/lib/borgmaster",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("give one SOURCE: a backup file, or the folder of a stopped master")
			}
			return nil
		},
		RunE: func(command *cobra.Command, args []string) error {
			if runtime.GOOS != "linux" {
				return errNeedsLinux
			}
			if err := checkConfig(config); err != nil {
				return exit.With(exit.Usage, err)
			}
			restored, err := borgmaster.Restore(command.Context(), args[0], config)
			if err == nil {
				describeRestore(console.Standard(), restored, config.Dir)
			}
			return err
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.Dir, "dir", "", "the `FOLDER` for the cell, new or empty (required)")
	flags.StringVar(&config.Listen, "listen", "", "the `HOST:PORT` for gRPC, as for serve (default :7700)")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` at which others reach it, as for serve")
	return command
}

func describeRestore(out *console.Console, r *borgmaster.Restored, dir string) {
	when := "an unknown time"
	if !r.Time.IsZero() {
		when = console.Moment(r.Time)
	}
	out.Say("Restored the cell %s as it was at %s, in commit %d: %s, %s, %s and %s.", r.Cell, when, r.Sequence,
		cell.Count(r.Jobs, "job"), cell.Count(r.Users, "user"), cell.Count(r.Machines, "machine"), cell.Count(r.Packages, "package"))
	for _, name := range r.MissingPackages {
		out.Say("The package %s is missing: submit its job again.", name)
	}
	out.Say("")
	out.Say("Whatever happened after that time is lost:")
	out.Say("  - Revocations. Users and tokens revoked since, and machines forgotten since, are accepted again.")
	out.Say("    Repeat each `borgcfg user revoke`, `token revoke` and `forget`, and each change of role or team.")
	out.Say("  - Jobs. One taken down since runs again, and so may batch tasks that have finished since.")
	out.Say("    Tasks of jobs submitted or changed since keep running: `borgcfg get unknown` lists them.")
	out.Say("  - Users, logins, tokens, quota and history. Machines that enrolled since need a new token.")
	out.Say("")
	out.Say("Make sure that the old masters stay stopped. Then run:")
	out.Say("  borgmaster serve --dir %s", shellescape.Quote(dir))
	out.Say("It will be at %s. An admin's credentials are in %s.", r.Address, r.AdminFile)
}
