package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"borgcell/borglet"
	"borgcell/cell"
	"borgcell/cmd/internal/exit"
)

func haltCommand() *cobra.Command {
	var options options
	var deadline string
	command := &cobra.Command{
		Use:   "halt --dir FOLDER",
		Short: "Stop the tasks that an ended borglet has left running",
		Long: `Stop the tasks that an ended borglet has left running, and their keeper.

Each gets SIGTERM, and SIGKILL after its grace, at the deadline or on Ctrl-C.
It needs no master. The cell places the tasks again, and they spend no retry.
To move them away before they stop, use 'borglet drain'.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			if deadline != "" {
				within, err := cell.ParseDuration(deadline)
				if err != nil {
					return exit.Errorf(exit.Usage, "--deadline: %w", err)
				}
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, within)
				defer cancel()
			}
			return halt(ctx, command, &options)
		},
	}
	command.Flags().StringVar(&options.dir, "dir", "", "the borglet's `FOLDER` (required)")
	command.Flags().StringVar(&deadline, "deadline", "", "the `DURATION` after which whatever is left is killed (default the longest grace)")
	return command
}

func halt(ctx context.Context, command *cobra.Command, options *options) error {
	if options.dir == "" {
		return errNoFolder
	}
	config, err := options.load(command.Flags())
	if err != nil {
		return err
	}
	switch err := borglet.Halt(ctx, config); {
	case errors.Is(err, borglet.ErrNotEnrolled):
		return notABorgletsFolder(options.dir)
	case errors.Is(err, borglet.ErrInUse):
		return errors.Join(err, errors.New("end that one first, or it would be given the tasks again"))
	case err != nil:
		return err
	}
	config.Logger.Info("no task is left running")
	return nil
}
