package verbs

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

var (
	roles       = []string{"admin", "user", "viewer", "scheduler"}
	userOperand = operand{"USER", cell.CheckLabel}
)

func (a *app) userVerbs() *cobra.Command {
	return family("user {add|role|map|revoke}", "Invite users, change their roles, map them to Unix users and revoke them", "what to do",
		a.addUser(), a.setRole(), a.mapOwner(), a.revokeUser())
}

func (a *app) addUser() *cobra.Command {
	request := &api.AddUserRequest{}
	verb := &cobra.Command{
		Use:   "add USER",
		Short: "Add a user, and print the token with which they log in",
		Long: `Add a user, and print the token with which they log in, alone on standard output.

For a known user it makes another token: for a second computer, or after a revocation.

An admin may do anything. A user runs jobs of their own and of their teams.
A viewer only looks, and not at logs. A scheduler is a user who may also follow
the cell, and place the tasks of jobs whose scheduler field has its name.`,
		Example:           "  borgcfg user add ann\n  borgcfg user add dashboard --role viewer --ttl 1h",
		Args:              takes(1, userOperand),
		ValidArgsFunction: a.completeFirst(a.userNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			request.RequestId, request.Name = operate.NewRequestID(), args[0]
			reply, err := operate.Call(ctx, a.session, a.session.Master.AddUser, request)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintln(a.console.Out, reply.Token); err != nil {
				return err
			}
			a.console.Say("The token works once, until %s. Have %s run:", console.Moment(reply.GetStatus().GetExpires().AsTime()), request.Name)
			a.console.Say("  borgcfg login %s", reply.Token)
			return nil
		}),
	}
	addChoice(verb, &request.Role, "role", "", "what they may do (default user, or the role that they have)", roles...)
	verb.Flags().Var(durationFlag(&request.Ttl), "ttl", "how long the token is good for (default 7d)")
	return verb
}

func (a *app) setRole() *cobra.Command {
	return &cobra.Command{
		Use:               "role USER {admin|user|viewer|scheduler}",
		Short:             "Change what a user may do",
		Args:              takes(2, userOperand, operand{"the role: admin, user, viewer or scheduler", oneOf(roles)}),
		ValidArgsFunction: a.completeFirstThen(a.userNames, cobra.FixedCompletions(roles, cobra.ShellCompDirectiveNoFileComp)),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			user, err := operate.Call(ctx, a.session, a.session.Master.SetRole, &api.SetRoleRequest{RequestId: operate.NewRequestID(), Name: args[0], Role: args[1]})
			if err == nil {
				a.console.Say("The role of %s is now %s.", user.Name, user.Role)
			}
			return err
		}),
	}
}

func (a *app) revokeUser() *cobra.Command {
	return &cobra.Command{
		Use:               "revoke USER",
		Short:             "End all of a user's credentials, tokens and open calls",
		Args:              takes(1, userOperand),
		ValidArgsFunction: a.completeFirst(a.userNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			user, err := operate.Call(ctx, a.session, a.session.Master.RevokeUser, &api.RevokeUserRequest{RequestId: operate.NewRequestID(), Name: args[0]})
			if err == nil {
				a.console.Say("Revoked %s. Their jobs go on. To let them in again: borgcfg user add %[1]s", user.Name)
			}
			return err
		}),
	}
}
