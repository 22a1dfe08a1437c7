package verbs

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

func (a *app) login() *cobra.Command {
	return &cobra.Command{
		Use:   "login TOKEN",
		Short: "Trade an admin's invitation for credentials of your own",
		Long: `Trade the token from 'borgcfg user add' for credentials of your own.

TOKEN may also be @FILE, or - for standard input. It works once.

The credentials go to the file that ` + client.ConfigVariable + ` names, or else to borgcell/config.json
in your configuration folder. Any that were there are kept beside it. The key
is made here, and never leaves this computer.`,
		Args:              takesMany(operand{"TOKEN", anything}),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: does(func(ctx context.Context, args []string) error {
			token, err := interruptible(ctx, func() (identity.Token, error) {
				token, err := identity.ReadToken(strings.Join(args, " "), os.Stdin) // A shell splits a wrapped token, or a pasted command.
				return token, exit.With(exit.Usage, err)
			})
			if err != nil {
				return err
			}
			return a.logIn(ctx, token)
		}),
	}
}

func (a *app) logIn(ctx context.Context, token identity.Token) error {
	destination, err := client.PrepareDestination()
	if err != nil {
		return fmt.Errorf("%w\nThe token has not been used", err)
	}
	key, err := identity.NewKey()
	if err != nil {
		return err
	}
	connection, err := client.Dial(token.Masters, token.ToMaster())
	if err != nil {
		return exit.With(exit.Unreachable, err)
	}
	a.session = &operate.Session{Master: api.NewMasterClient(connection), Console: a.console, Addresses: token.Masters}
	reply, err := operate.Call(ctx, a.session, a.session.Master.Login, &api.LoginRequest{Token: token.String(), PublicKey: key.Public})
	if err != nil {
		return err
	}
	kept, err := destination.Save(&identity.Credentials{Cell: reply.Cell, Masters: token.Masters, CA: reply.Ca, Certificate: reply.Certificate, Key: key.PEM})
	if err != nil {
		return fmt.Errorf("cannot save the credentials, so ask an admin for another token: %w", err)
	}
	a.console.Say("Logged in to the cell %s as %s (%s). Your credentials are in %s.", reply.Cell, reply.GetUser().GetName(), reply.GetUser().GetRole(), destination.Path)
	if kept != "" {
		a.console.Say("What that file held is now in %s: set %s to use it.", kept, client.ConfigVariable)
	}
	return nil
}
