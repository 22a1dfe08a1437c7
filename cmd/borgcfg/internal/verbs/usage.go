package verbs

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/operate"
)

func (a *app) usage() *cobra.Command {
	request, now := &api.ChargesRequest{}, time.Now()
	verb := &cobra.Command{
		Use:   "usage [OWNER]",
		Short: "Sum up what owners requested and used over a period, for charge-back",
		Long: `Sum up what owners requested and used over a period, for charge-back.

Requests are counted exactly, for as long as each task was placed. Use is sampled.
Both ends of the period go back to the start of their hour, or after 40 days of
their day in UTC. A TIME is ` + cell.MomentForms + `.`,
		Example:           "  borgcfg usage\n  borgcfg usage --since 2027-01-01 --until 2027-02-01 -o json\n  borgcfg usage search --jobs --since 7d",
		SuggestFor:        []string{"cost", "charges", "bill", "accounting"},
		Args:              takes(0, ownerOperand),
		ValidArgsFunction: a.completeFirst(a.ownerNames),
		RunE: does(func(ctx context.Context, args []string) error {
			if request.Owner = strings.Join(args, ""); request.Since == nil {
				end := now
				if request.Until != nil {
					end = request.Until.AsTime().Local()
				}
				request.Since = timestamppb.New(cell.MonthBefore(end))
			}
			if request.Until != nil && request.Since.AsTime().After(request.Until.AsTime()) {
				return exit.With(exit.Usage, errors.New("--since is later than --until"))
			} else if request.Until == nil && request.Since.AsTime().After(now) {
				return exit.With(exit.Usage, errors.New("--since is in the future"))
			} else if err := a.connect(); err != nil {
				return err
			}
			if request.ByJob && request.Owner == "" {
				request.Owner = a.user
			}
			charges, err := operate.Call(ctx, a.session, a.session.Master.ListCharges, request)
			if err != nil {
				return err
			}
			return a.write(view.ChargesReport{Charges: charges, ByJob: request.ByJob})
		}),
	}
	verb.Flags().Var(momentFlag(&request.Since, now), "since", "the start of the period (default the start of the month)")
	verb.Flags().Var(momentFlag(&request.Until, now), "until", "the end of the period (default now)")
	verb.Flags().BoolVar(&request.ByJob, "jobs", false, "a row for each job of OWNER, or of yours")
	a.addOutput(verb)
	return verb
}
