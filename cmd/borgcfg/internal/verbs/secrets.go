package verbs

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/operate"
)

var secretOperand = operand{"SECRET", func(text string) error {
	_, err := cell.ParseSecretName(text, "")
	return err
}}

func (a *app) secret() *cobra.Command {
	list := a.getSecrets()
	list.Use, list.Aliases = "list [SECRET]", nil
	a.addOutput(list)
	return family("secret {set|list|delete}", "Store passwords and keys for jobs", "what to do", a.setSecret(), list, &cobra.Command{
		Use:               "delete SECRET",
		Short:             "Delete a secret that no job uses",
		Args:              takes(1, secretOperand),
		ValidArgsFunction: a.completeFirst(a.secretNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			reply, err := operate.Call(ctx, a.session, a.session.Master.DeleteSecret, &api.DeleteSecretRequest{RequestId: operate.NewRequestID(), Name: args[0]})
			if err == nil {
				a.console.Say("The secret %s is deleted.", reply.Name)
			}
			return err
		}),
	})
}

func (a *app) getSecrets() *cobra.Command {
	return kind(a, "secrets", "Your secrets and your teams', without their values", &secretOperand, a.secretNames, view.Secrets).Command
}

func (a *app) secretNames(ctx context.Context, typed string) ([]string, error) {
	names, err := listNames(ctx, a, a.session.Master.ListSecrets, (*api.SecretPage).GetSecrets, (*api.SecretStatus).GetName)
	return namesOf(names, func(name string) string { return a.asTyped(name, typed) }), err
}

func (a *app) setSecret() *cobra.Command {
	var file string
	request := &api.SetSecretRequest{}
	verb := &cobra.Command{
		Use:   "set SECRET",
		Short: "Store a value from standard input or a file",
		Long: `Store a value from standard input or a file. On a terminal it is asked for, and not shown.

A secret is named OWNER/NAME, or NAME if it is yours. Services that use it roll out
the new value as they would any change. Nothing reads a value back but a task.`,
		Example: "  borgcfg secret set db-password\n  borgcfg secret set shop/tls-key --file key.pem",
		// The usual complaint of an extra argument would repeat it.
		Args: cobra.MatchAll(func(_ *cobra.Command, args []string) error {
			if len(args) > 1 || len(args) == 1 && strings.Contains(args[0], "=") {
				return errors.New("give the value on standard input or with --file: others can see a command line")
			}
			return nil
		}, takes(1, secretOperand)),
		ValidArgsFunction: a.completeFirst(a.secretNames),
		RunE: a.connected(func(ctx context.Context, args []string) (err error) {
			if request.Value, err = a.readSecret(ctx, file); err != nil {
				return err
			}
			request.RequestId, request.Name = operate.NewRequestID(), args[0]
			reply, err := operate.Call(ctx, a.session, a.session.Master.SetSecret, request)
			if err == nil {
				a.reportSecret(reply)
				if mark := editorsMark(request.Value); mark != "" {
					a.console.Say("Warning: the value %s. Tasks get it as it is: set it again if that is not meant.", mark)
				}
			}
			return err
		}),
	}
	verb.Flags().StringVarP(&file, "file", "f", "", "read the value from this `FILE`")
	verb.Flags().BoolVar(&request.NoRollout, "no-rollout", false, "leave services on the old value until their next 'up'")
	return verb
}

func (a *app) reportSecret(reply *api.SetSecretReply) {
	if reply.Unchanged {
		a.console.Say("The secret %s has that value already.", reply.Secret.Name)
	} else {
		a.console.Say("The secret %s is set, as revision %d.", reply.Secret.Name, reply.Secret.Revision)
	}
	if len(reply.Rolling) > 0 {
		a.console.Say("It is rolling out to %s. To follow that: borgcfg wait %s", strings.Join(reply.Rolling, ", "), strings.Join(reply.Rolling, " "))
	}
	if len(reply.Behind) > 0 {
		a.console.Say("On an earlier value until the next `borgcfg up`: %s.", strings.Join(reply.Behind, ", "))
	}
}
