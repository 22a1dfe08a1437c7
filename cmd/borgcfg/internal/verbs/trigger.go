package verbs

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell/api"
	"borgcell/cmd/internal/operate"
)

func (a *app) trigger() *cobra.Command {
	var detach bool
	var timeout time.Duration
	request := &api.TriggerRequest{}
	verb := &cobra.Command{
		Use:   "trigger JOB",
		Short: "Start a run of a cron job now",
		Long: `Start a run of a cron job now, print its name, and wait for its result.

The schedule is not affected, and a job that is paused runs too. Unless the
job allows overlap, this is refused while another of its runs is going.`,
		Example:           "  borgcfg trigger report\n  borgcfg trigger report --at 2030-01-31T02:30:00+01:00",
		SuggestFor:        []string{"cron", "fire", "kick"},
		Args:              takes(1, jobOperand),
		ValidArgsFunction: a.completeFirst(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			request.RequestId, request.Job = operate.NewRequestID(), args[0]
			reply, err := operate.Call(ctx, a.session, a.session.Master.Trigger, request)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintln(a.console.Out, reply.Run); err != nil || detach {
				return err
			}
			return a.attend(ctx, timeout, func(ctx context.Context) error { return a.session.Wait(ctx, []string{reply.Run}, operate.Done) })
		}),
	}
	verb.Flags().Var(flagOf(&request.At, "TIME", parseInstant), "at", "the scheduled time that the run is told, to make up for a firing (default now)")
	addDetach(verb, &detach, &timeout)
	return verb
}

func parseInstant(text string) (*timestamppb.Timestamp, error) {
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return nil, fmt.Errorf("%q is not a time with its offset: write it as in 2030-01-31T02:30:00+01:00", text)
	}
	return timestamppb.New(at), nil
}
