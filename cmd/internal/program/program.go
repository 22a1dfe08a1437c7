// Package program runs a command line the same way in every Borgcell program.
package program

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"borgcell/cell/release"
	"borgcell/cmd/internal/exit"
)

// Execute runs root on the process's arguments, and returns the subcommand that they chose.
// Its context is cancelled by the first SIGINT or SIGTERM; a second ends the process.
// An error from before the subcommand ran has the status for wrong usage.
func Execute(root *cobra.Command) (*cobra.Command, error) {
	signalled, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The cause of a NotifyContext is its signal, and callers know an interruption as context.Canceled.
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	context.AfterFunc(signalled, func() {
		stop()
		interrupt()
	})

	started := false
	noteStart(root, &started)
	root.Version = release.Describe()
	root.SilenceErrors, root.SilenceUsage = true, true
	command, err := root.ExecuteContextC(ctx)
	if err != nil && !started {
		err = exit.Errorf(exit.Usage, "%w\nSee '%s --help'.", err, command.CommandPath())
	}
	return command, err
}

func noteStart(command *cobra.Command, started *bool) {
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			*started = true
			return run(command, args)
		}
	}
	for _, child := range command.Commands() {
		noteStart(child, started)
	}
}

// Main executes root, reports its error and exits.
func Main(root *cobra.Command) {
	_, err := Execute(root)
	os.Exit(exit.Report(os.Stderr, root.Name(), err))
}
