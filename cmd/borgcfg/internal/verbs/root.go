// Package verbs is borgcfg's command line.
package verbs

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
	"borgcell/cmd/internal/program"
)

// An app is what the verbs share.
type app struct {
	console *console.Console
	// session and keyring are set by connect.
	session *operate.Session
	keyring *identity.Keyring
	// user is the owner that goes without saying, and self whom the credentials speak for: that user, or a task of that owner.
	user   string
	self   identity.Identity
	output format
	// finishRenewal is set by connect, if the credentials are being renewed.
	finishRenewal func()
}

// Main runs borgcfg on the process's arguments, and returns its exit status.
func Main() int {
	a := &app{console: console.Standard()}
	verb, err := program.Execute(a.root())
	if a.finishRenewal != nil {
		a.finishRenewal()
	}
	if _, passedOn := errors.AsType[taskStatus](err); (verb.Name() == "run" || verb.Name() == "exec") && !passedOn && exit.Code(err) != exit.Interrupted {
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
` + client.ConfigVariable + ` names your credentials; without it, borgcfg uses those of your last
'borgcfg login', or else finds a running 'borgmaster dev'.

Exit status: 0 done, 1 failed, 2 wrong usage or an invalid file, 3 refused,
4 timed out, 5 the cell cannot be reached.`,
	}
	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title string
		verbs []*cobra.Command
	}{
		{"Jobs:", []*cobra.Command{a.up(), a.diff(), a.render(), a.down(), a.run(), a.wait(), a.scale(), a.rerun(), a.trigger()}},
		{"Rollouts:", []*cobra.Command{a.restart(), a.rollback(), a.pause(), a.resume(), a.promote()}},
		{"Looking:", []*cobra.Command{a.get(), a.status(), a.top(), a.usage(), a.why(), a.logs(), a.exec(), a.cp(), a.ui()}},
		{"Data:", []*cobra.Command{a.secret(), a.volume()}},
		{"Sharing:", []*cobra.Command{a.login(), a.userVerbs(), a.team(), a.quota(), a.pool()}},
		{"Operating:", []*cobra.Command{a.token(), a.ca(), a.drain(), a.undrain(), a.forget(), a.master(), a.backup(), a.unknownVerbs()}},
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
func does(act action) func(*cobra.Command, []string) error {
	return func(verb *cobra.Command, args []string) error { return act(verb.Context(), args) }
}

// connected is does for a verb that needs nothing before it needs the cell.
func (a *app) connected(act action) func(*cobra.Command, []string) error {
	return does(func(ctx context.Context, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		return act(ctx, args)
	})
}

// connect prepares the session. The first call opens its connection, which lasts as long as the process.
func (a *app) connect() error {
	path, credentials, err := client.FindCredentials()
	if err != nil {
		return exit.With(exit.Unreachable, err)
	}
	connection, keyring, err := client.Open(path, credentials)
	if err != nil {
		return exit.With(exit.Unreachable, err)
	}
	if err := checkNotExpired(path, keyring); err != nil {
		return err
	}
	a.user, a.self, a.keyring = keyring.Self.Owner(), keyring.Self, keyring
	a.session = &operate.Session{Master: api.NewMasterClient(connection), Console: a.console, Addresses: credentials.Masters}
	a.finishRenewal = renewInPassing(a.session.Master, path, credentials.Key, keyring)
	return nil
}

// family makes a verb that only chooses between others.
func family(use, short, what string, members ...*cobra.Command) *cobra.Command {
	verb := &cobra.Command{Use: use, Short: short, SuggestionsMinimumDistance: 2, DisableFlagsInUseLine: true}
	verb.AddCommand(members...)
	verb.Run = func(*cobra.Command, []string) {} // Cobra checks the arguments only of a verb that runs.
	verb.Args = func(_ *cobra.Command, args []string) error {
		choices := strings.Join(namesOf(members, (*cobra.Command).Name), ", ")
		if len(args) == 0 {
			return fmt.Errorf("missing %s, one of: %s", what, choices)
		}
		if likely := verb.SuggestionsFor(args[0]); len(likely) > 0 {
			return fmt.Errorf("%q is not one of: %s; did you mean %s?", args[0], choices, likely[0])
		}
		return fmt.Errorf("%q is not one of: %s", args[0], choices)
	}
	return verb
}

func (a *app) describe(ctx context.Context) (*api.DescribeReply, error) {
	return operate.Call(ctx, a.session, a.session.Master.Describe, &api.DescribeRequest{})
}

func (a *app) write(report view.Report) error {
	if a.output.isJSON() {
		return view.WriteJSON(a.console.Out, report)
	}
	return report.Write(a.console.Out)
}
