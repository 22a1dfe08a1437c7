package verbs

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

func (a *app) drain() *cobra.Command {
	var detach bool
	var timeout time.Duration
	var deadline *durationpb.Duration
	verb := &cobra.Command{
		Use:   "drain MACHINE...",
		Short: "Move the tasks off machines, and keep new ones away",
		Long: `Move the tasks off machines, keep new ones away, and wait until none is left.

A service's task stops once its replacement is healthy, or else within its job's
max_unavailable. Batch tasks may finish. Tasks of every_machine jobs go last.
What is left at the deadline is stopped, whatever its job's budget.

Run it again to see what a drain waits for, or to change its deadline.`,
		Example:           "  borgcfg drain m1 m2 --deadline 20m\n  borgcfg drain m1 --deadline 0s",
		SuggestFor:        []string{"cordon", "evacuate"},
		Args:              takesMany(machineOperand),
		ValidArgsFunction: a.completeEach(a.machineNames),
		RunE: a.connected(func(ctx context.Context, machines []string) error {
			if err := a.session.Drain(ctx, a.session.Master, machines, deadline); err != nil || detach {
				return err
			}
			return a.attend(ctx, timeout, func(ctx context.Context) error { return a.session.FollowDrain(ctx, a.session.Master, machines) })
		}),
	}
	verb.Flags().Var(flagOf(&deadline, "DURATION", func(text string) (*durationpb.Duration, error) {
		within, err := cell.ParseDuration(text)
		return durationpb.New(within), err
	}), "deadline", "stop whatever is left after this long (default 1h)")
	addDetach(verb, &detach, &timeout)
	return verb
}

func (a *app) undrain() *cobra.Command {
	return &cobra.Command{
		Use:   "undrain MACHINE...",
		Short: "Let drained machines take tasks again",
		Long: `Let drained machines take tasks again.

A drain that is under way is called off. Tasks that have already left do not come back.`,
		SuggestFor:        []string{"uncordon"},
		Args:              takesMany(machineOperand),
		ValidArgsFunction: a.completeEach(a.machineNames),
		RunE: a.connected(func(ctx context.Context, machines []string) error {
			return a.session.Undrain(ctx, a.session.Master, machines)
		}),
	}
}

func (a *app) forget() *cobra.Command {
	return &cobra.Command{
		Use:               "forget MACHINE",
		Short:             "Remove a machine that will not return, and place its tasks elsewhere",
		Args:              takes(1, machineOperand),
		ValidArgsFunction: a.completeFirst(a.machineNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			reply, err := operate.Call(ctx, a.session, a.session.Master.Forget, &api.ForgetRequest{RequestId: operate.NewRequestID(), Machine: args[0]})
			if err == nil {
				a.console.Say("Forgot %s, which had %s.", args[0], cell.Count(reply.Tasks, "task"))
			}
			return err
		}),
	}
}
