// Package verbs is borgcfg's command line.
package verbs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

// An app is what the verbs share.
type app struct {
	console *console.Console
	// session is set by connect.
	session *operate.Session
	// user is whom the credentials speak for.
	user   string
	output format
	// started tells the errors of a verb from those of its command line.
	started bool
}

// Main runs borgcfg with those arguments, and returns its exit status.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C ends the process at once.
	// The cause of a NotifyContext is its signal; the verbs know an interruption as context.Canceled.
	work, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	context.AfterFunc(ctx, interrupt)

	a := &app{console: console.Standard()}
	root := a.root()
	root.SetArgs(args)
	verb, err := root.ExecuteContextC(work)
	if err != nil && !a.started {
		err = exit.Errorf(exit.Usage, "%s\nSee '%s --help'.", strings.Join(strings.Fields(err.Error()), " "), verb.CommandPath())
	}
	if _, passedOn := errors.AsType[taskStatus](err); verb.Name() == "run" && !passedOn && exit.Code(err) != exit.Interrupted {
		err = exit.With(exit.RunFailed, err)
	}
	return exit.Report(a.console.Err, "borgcfg", err)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "borgcfg",
		Short: "Run jobs on a Borgcell cell, and look at them",
		Long: `Run jobs on a Borgcell cell, and look at them.

A job is named OWNER/JOB, or JOB if it is yours, and a task JOB/INDEX.
` + client.ConfigVariable + ` names your credentials; without it, borgcfg finds a running 'borgmaster dev'.

Exit status: 0 done, 1 failed, 2 wrong usage or an invalid file, 3 refused,
4 timed out, 5 the cell cannot be reached.`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title string
		verbs []*cobra.Command
	}{
		{"Jobs:", []*cobra.Command{a.up(), a.diff(), a.render(), a.down(), a.run(), a.wait(), a.scale()}},
		{"Looking:", []*cobra.Command{a.get(), a.status(), a.why(), a.logs()}},
		{"Operating:", []*cobra.Command{a.token(), a.forget()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, verb := range group.verbs {
			verb.GroupID = group.title
			root.AddCommand(verb)
		}
	}
	return root
}

type action func(ctx context.Context, args []string) error

// does makes the body of a verb.
func (a *app) does(act action) func(*cobra.Command, []string) error {
	return func(verb *cobra.Command, args []string) error {
		a.started = true
		return act(verb.Context(), args)
	}
}

// connected is does for a verb that needs nothing before it needs the cell.
func (a *app) connected(act action) func(*cobra.Command, []string) error {
	return a.does(func(ctx context.Context, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		return act(ctx, args)
	})
}

// connect prepares the session. The first call opens its connection, which lasts as long as the process.
func (a *app) connect() error {
	credentials, err := client.FindCredentials()
	if err != nil {
		return exit.With(exit.Unreachable, err)
	}
	keyring, err := credentials.Keyring()
	if err != nil {
		return exit.With(exit.Unreachable, err)
	}
	if len(credentials.Masters) == 0 {
		return exit.Errorf(exit.Unreachable, "the credentials name no master")
	}
	connection, err := client.Dial(credentials.Masters, keyring.ToMaster())
	if err != nil {
		return exit.With(exit.Unreachable, fmt.Errorf("cannot reach the cell: %w", err))
	}
	a.user = keyring.Self.Name
	a.session = &operate.Session{Master: api.NewMasterClient(connection), Console: a.console, Addresses: credentials.Masters}
	return nil
}
