package verbs

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

var poolOperand = operand{"POOL", cell.CheckLabel}

func (a *app) pool() *cobra.Command {
	request := &api.SetPoolRequest{}
	set := &cobra.Command{
		Use:   "set POOL --owners OWNER,...",
		Short: "Say who may use a pool",
		Long: `Say which users and teams may use a pool. The list replaces the one before.

A machine joins a pool with 'borglet serve --pool', and then takes only jobs that
name that pool.`,
		Example: "  borgcfg pool set gpus --owners vision,ann\n  borgcfg pool set gpus --owners \"\"",
		Args: cobra.MatchAll(takes(1, poolOperand), func(verb *cobra.Command, _ []string) error {
			if !verb.Flags().Changed("owners") {
				return errors.New(`missing --owners: users and teams, or "" for everyone`)
			}
			return nil
		}),
		ValidArgsFunction: a.completeFirst(a.poolNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			request.RequestId, request.Name = operate.NewRequestID(), args[0]
			pool, err := operate.Call(ctx, a.session, a.session.Master.SetPool, request)
			if err == nil {
				a.console.Say("The pool %s, of %s, is open to %s.", pool.Name, cell.Count(pool.Machines, "machine"), cmp.Or(strings.Join(pool.Owners, ", "), "everyone"))
			}
			return err
		}),
	}
	set.Flags().Var(parsedFlag{"OWNER,...", func(text string) error {
		for owner := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
			if err := cell.CheckLabel(owner); err != nil {
				return err
			}
			request.Owners = append(request.Owners, owner)
		}
		return nil
	}}, "owners", `the users and teams whose jobs it takes; "" opens it to everyone`)
	completeFlag(set, "owners", a.completeEach(a.ownerNames))
	return family("pool set", "Dedicate a pool of machines to some owners", "what to do", set)
}
