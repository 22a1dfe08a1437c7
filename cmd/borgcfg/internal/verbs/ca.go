package verbs

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"borgcell/cell/client"
	"borgcell/cmd/internal/exit"
)

func (a *app) ca() *cobra.Command {
	return &cobra.Command{
		Use:   "ca",
		Short: "Print the certificate by which curl or Prometheus recognises the masters",
		Long: `Print the certificate of the cell's authority, by which other programs recognise the masters.

It is no secret. It comes from your credentials, so the cell need not be running.`,
		Example:           "  borgcfg ca > ca.pem",
		Args:              takes(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: does(func(context.Context, []string) error {
			_, credentials, err := client.FindCredentials()
			if err != nil {
				return exit.With(exit.Unreachable, err)
			}
			_, err = fmt.Fprint(a.console.Out, credentials.CA)
			return err
		}),
	}
}
