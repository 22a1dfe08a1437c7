package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borglet"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

// noticeDeadline leaves tasks their default grace within the two minutes of a usual spot notice.
const noticeDeadline = "80s"

func drainCommand() *cobra.Command {
	var deadline string
	var detach bool
	command := asMachine(&cobra.Command{
		Use:   "drain --dir FOLDER",
		Short: "Have the cell move this machine's tasks away",
		Long: `Have the cell move this machine's tasks away, and wait until none is left.

It is 'borgcfg drain' for a spot notice or a shutdown script, and needs no user's
credentials: only the right to read the borglet's folder. Repeated, it can
bring the deadline forward, and never puts it off.`,
	}, func(ctx context.Context, session *operate.Session, cellAPI operate.Drainer, self []string) error {
		within, err := cell.ParseDuration(cmp.Or(deadline, noticeDeadline))
		if err != nil {
			return exit.Errorf(exit.Usage, "--deadline: %w", err)
		}
		if err := session.Drain(ctx, cellAPI, self, durationpb.New(within)); err != nil || detach {
			return err
		}
		return session.FollowDrain(ctx, cellAPI, self)
	})
	command.Flags().StringVar(&deadline, "deadline", "", "the `DURATION` after which whatever is left is stopped (default "+noticeDeadline+")")
	command.Flags().BoolVar(&detach, "detach", false, "return once the cell has the order")
	return command
}

func undrainCommand() *cobra.Command {
	return asMachine(&cobra.Command{
		Use:   "undrain --dir FOLDER",
		Short: "Undo 'borglet drain', so that this machine takes tasks again",
	}, func(ctx context.Context, session *operate.Session, cellAPI operate.Drainer, self []string) error {
		return session.Undrain(ctx, cellAPI, self)
	})
}

var errNoFolder = exit.Errorf(exit.Usage, "--dir is required: it names the folder that `borglet serve` was given")

func notABorgletsFolder(dir string) error {
	return exit.Errorf(exit.Usage, "%s is not the folder of a borglet that has joined a cell", dir)
}

// asMachine has a command call the cell with the machine's own certificate.
func asMachine(command *cobra.Command, act func(ctx context.Context, session *operate.Session, cellAPI operate.Drainer, self []string) error) *cobra.Command {
	var dir string
	command.Args = cobra.NoArgs
	command.Flags().StringVar(&dir, "dir", "", "the borglet's `FOLDER` (required)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if dir == "" {
			return errNoFolder
		}
		name, credentials, err := borglet.Identify(dir)
		if errors.Is(err, borglet.ErrNotEnrolled) {
			return notABorgletsFolder(dir)
		} else if err != nil {
			return err
		}
		connection, err := client.Connect(credentials)
		if err != nil {
			return exit.With(exit.Unreachable, err)
		}
		defer connection.Close()
		session := &operate.Session{Console: console.Standard(), Addresses: credentials.Masters}
		return act(command.Context(), session, api.NewEnrolmentClient(connection), []string{name})
	}
	return command
}
