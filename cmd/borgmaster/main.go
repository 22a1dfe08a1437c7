// Command borgmaster runs the master of a cell, or a whole cell of one machine.
package main

import (
	"errors"
	"log/slog"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"borgcell/borglet/keeper"
	"borgcell/borgmaster"
	"borgcell/cell"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/program"
)

var errNeedsLinux = errors.New("a master needs Linux; borgcfg works here, with a cell that runs elsewhere")

func main() {
	keeper.RunIfInvoked()
	root := &cobra.Command{Use: "borgmaster", Short: "Run the master of a Borgcell cell"}
	root.AddCommand(devCommand(), serveCommand())
	program.Main(root)
}

func serveCommand() *cobra.Command {
	var config borgmaster.Config
	command := &cobra.Command{
		Use:   "serve --dir FOLDER",
		Short: "Found a cell, or go on with the one in the folder",
		Long: `Found a cell, or go on with the one in the folder.

Founding writes the first user's credentials to FOLDER/admin.json. A restart needs
only --dir. Tasks go on running while the master is down.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if runtime.GOOS != "linux" {
				return errNeedsLinux
			}
			if err := checkConfig(config); err != nil {
				return exit.With(exit.Usage, err)
			}
			config.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
			master, err := borgmaster.Start(command.Context(), config)
			if err != nil {
				return err
			}
			config.Logger.Info("ready", "cell", master.Cell(), "address", master.Address(), "http", master.HTTPAddress(), "credentials", master.AdminFile())
			return errors.Join(master.Wait(command.Context()), master.Close())
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&config.Dir, "dir", "", "the `FOLDER` that holds the cell (required)")
	flags.StringVar(&config.Listen, "listen", "", "the `HOST:PORT` for gRPC; HTTP is on the next port (default :7700)")
	flags.StringVar(&config.Advertise, "advertise", "", "the `HOST:PORT` at which others reach it (default from --listen, or the machine's first address)")
	flags.StringVar(&config.Cell, "cell", "", "the `NAME` of a new cell (default local)")
	return command
}

func checkConfig(config borgmaster.Config) error {
	if config.Dir == "" {
		return errors.New("--dir is required: it names the folder that holds the cell")
	}
	if config.Cell != "" {
		if err := cell.CheckLabel(config.Cell); err != nil {
			return err
		}
	}
	return errors.Join(borgmaster.CheckAddress(config.Listen), borgmaster.CheckAddress(config.Advertise))
}
