// Command borglet runs a cell's tasks on one machine.
package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"borgcell/borglet"
	"borgcell/borglet/enrol"
	"borgcell/borglet/keeper"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/program"
)

func main() {
	keeper.RunIfInvoked()
	root := &cobra.Command{Use: "borglet", Short: "Run a cell's tasks on this machine"}
	root.AddCommand(serveCommand(), drainCommand(), undrainCommand(), haltCommand())
	program.Main(root)
}

func serveCommand() *cobra.Command {
	var options options
	command := &cobra.Command{
		Use:   "serve --dir FOLDER [--join TOKEN]",
		Short: "Join a cell and run its tasks",
		Long: `Join a cell and run its tasks.

The first start needs a token from 'borgcfg token create machine'. Later ones
need only --dir: the other flags are remembered. A flag given again replaces what
was remembered, and an empty value brings back its default.

Ending the borglet leaves its tasks running, and the next start adopts them.
'borglet halt' stops them.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return serve(command, &options) },
	}
	options.declare(command.Flags())
	return command
}

func serve(command *cobra.Command, options *options) error {
	if options.dir == "" {
		return exit.Errorf(exit.Usage, "--dir is required: it names the folder for the machine's key, tasks and logs")
	}
	options.join = cmp.Or(options.join, os.Getenv(enrol.TokenVariable))
	config, err := options.load(command.Flags())
	if err != nil {
		return err
	}
	config.Accepted = options.remember
	machine, err := borglet.Start(command.Context(), config)
	if errors.Is(err, borglet.ErrNotEnrolled) {
		return exit.With(exit.Usage, err)
	} else if err != nil {
		return err
	}
	program.Ready(config.Logger)
	<-command.Context().Done()
	config.Logger.Info("the borglet is ending; its tasks go on running")
	return machine.Close()
}
