// Command borglet runs a cell's tasks on one machine.
package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"borgcell/borglet"
	"borgcell/borglet/enrol"
	"borgcell/borglet/keeper"
)

// Exit statuses, the same as borgcfg's.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitRefused     = 3
	exitUnreachable = 5
)

// failure is an error that came after the command line had been understood.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func main() {
	keeper.RunIfInvoked()
	root := &cobra.Command{
		Use:           "borglet",
		Short:         "Run a cell's tasks on this machine",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand())
	if command, err := root.ExecuteC(); err != nil {
		fmt.Fprintln(os.Stderr, "borglet:", err)
		status := exitStatus(err)
		if status == exitUsage {
			fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", command.CommandPath())
		}
		os.Exit(status)
	}
}

func exitStatus(err error) int {
	_, understood := errors.AsType[failure](err)
	call, called := errors.AsType[*enrol.Error](err)
	switch {
	case !understood || errors.Is(err, borglet.ErrNotEnrolled):
		return exitUsage
	case called && call.Refused():
		return exitRefused
	case called && call.Unreachable():
		return exitUnreachable
	}
	return exitFailure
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

Ending the borglet leaves its tasks running, and the next start adopts them.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return serve(command, &options) },
	}
	options.declare(command.Flags())
	return command
}

func serve(command *cobra.Command, options *options) error {
	if options.dir == "" {
		return errors.New("--dir is required: it names the folder for the machine's key, tasks and logs")
	}
	if err := options.recall(command.Flags()); err != nil {
		return failure{err}
	}
	config, err := options.config()
	if err != nil {
		return err
	}
	config.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	config.Accepted = options.remember
	ctx, stop := signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	machine, err := borglet.Start(ctx, config)
	if err != nil {
		return failure{err}
	}
	<-ctx.Done()
	stop() // A second signal ends the process at once.
	config.Logger.Info("the borglet is ending; its tasks go on running")
	if err := machine.Close(); err != nil {
		return failure{err}
	}
	return nil
}
