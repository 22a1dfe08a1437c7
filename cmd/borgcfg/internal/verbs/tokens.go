package verbs

import (
	"context"
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

var tokenOperand = nonEmpty("ID")

// tokenID takes a whole token for its ID, since a token that has leaked is what its owner has at hand.
func tokenID(text string) string {
	if token, err := identity.ParseToken(text); err == nil {
		return token.ID()
	}
	return text
}

func (a *app) token() *cobra.Command {
	return family("token {create|revoke}", "Create and revoke tokens for the API, machines, masters and metrics", "what to do", a.createToken(), a.revokeToken())
}

func (a *app) createToken() *cobra.Command {
	kinds := []string{"api", "machine", "master", "metrics"}
	request := &api.CreateTokenRequest{}
	verb := &cobra.Command{
		Use:   "create {api|machine|master|metrics}",
		Short: "Create a token",
		Long: `Create a token. It is printed alone on standard output, and only this once.

An api token calls the API as you, over HTTP or gRPC. The other kinds are for admins to create.
A machine token enrols any number of machines until it expires.
A master token adds one master, which gets the cell's key: guard it as you would admin.json.
A metrics token lets Prometheus read the masters' /metrics.`,
		Example:   "  borgcfg token create machine --ttl 1h",
		Args:      takes(1, operand{"the kind of token: api, machine, master or metrics", oneOf(kinds)}),
		ValidArgs: kinds,
		RunE: a.connected(func(ctx context.Context, args []string) error {
			request.RequestId, request.Kind = operate.NewRequestID(), args[0]
			about, err := a.describe(ctx)
			if err != nil {
				return err
			}
			reply, err := operate.Call(ctx, a.session, a.session.Master.CreateToken, request)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintln(a.console.Out, reply.Token); err != nil {
				return err
			}
			a.console.Say("Token %s expires at %s.", reply.GetStatus().GetId(), console.Moment(reply.GetStatus().GetExpires().AsTime()))
			if request.Kind == "machine" {
				a.console.Say("On each machine, run:")
				a.console.Say("  borglet serve --dir /var/lib/borglet --join %s", reply.Token)
				a.console.Say("Or, where the package is installed, give the token to: sudo borgcell-setup join machine")
				return nil
			}
			if request.Kind == "master" {
				a.console.Say("On the new master, run:")
				a.console.Say("  borgmaster serve --dir /var/lib/borgmaster --join %s", reply.Token)
				a.console.Say("Or, where the package is installed, give the token to: sudo borgcell-setup join master")
				return nil
			}
			path := map[string]string{"api": "/v1/jobs", "metrics": "/metrics"}[request.Kind]
			a.console.Say("Try it with:")
			a.console.Say("  borgcfg ca > ca.pem")
			for _, master := range about.Masters {
				a.console.Say("  curl --cacert ca.pem -H 'Authorization: Bearer %s' https://%s%s", reply.Token, a.reachable(master.HttpAddress), path)
			}
			return nil
		}),
	}
	verb.Flags().Var(durationFlag(&request.Ttl), "ttl", "how long it is good for (default 30d for an api token, 1d for a machine token, 1h for a master token, 365d for a metrics token)")
	return verb
}

// reachable puts the host that borgcfg dials in the place of one that stands for every interface.
func (a *app) reachable(address string) string {
	host, port, err := net.SplitHostPort(address)
	dialled, _, dialErr := net.SplitHostPort(a.session.Addresses[0])
	if err != nil || dialErr != nil || host != "" && !net.ParseIP(host).IsUnspecified() {
		return address
	}
	return net.JoinHostPort(dialled, port)
}

func (a *app) revokeToken() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke ID",
		Short: "Revoke a token",
		Long: `Revoke a token, given its ID from 'borgcfg get tokens' or the token itself.

Machines that it has enrolled stay in the cell.`,
		Args:              takes(1, tokenOperand),
		ValidArgsFunction: a.completeFirst(a.tokenIDs),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			id := tokenID(args[0])
			_, err := operate.Call(ctx, a.session, a.session.Master.RevokeToken, &api.RevokeTokenRequest{RequestId: operate.NewRequestID(), Id: id})
			if err == nil {
				a.console.Say("Revoked token %s.", id)
			}
			return err
		}),
	}
}
