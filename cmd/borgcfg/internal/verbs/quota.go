package verbs

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

// liftLimit is what SetQuota takes for a resource that is not limited any more.
const liftLimit = -1

var ownerOperand = operand{"OWNER", cell.CheckLabel}

func (a *app) quota() *cobra.Command {
	return family("quota {set|remove}", "Grant users and teams quota, and take it away", "what to do", a.setQuota(), a.removeQuota())
}

func (a *app) setQuota() *cobra.Command {
	request := &api.SetQuotaRequest{Limits: &cell.Limits{}}
	verb := a.quotaVerb(request, &cobra.Command{
		Use:   "set OWNER --band BAND",
		Short: "Grant or change an owner's quota in one band",
		Long: `Grant or change how much an owner's unfinished tasks may ask for in one band.

What is not named stays as it is, and a resource that was never named is not
limited. Best effort needs no quota.`,
		Example: "  borgcfg quota set search --band production --cpu 32 --ram 64GiB\n  borgcfg quota set ann --band batch --gpu 8 --cpu unlimited --for 14d",
	}, func(quota *api.QuotaStatus) {
		var until string
		if quota.Expires != nil {
			until = ", until " + console.Moment(quota.Expires.AsTime())
		}
		a.console.Say("In the %s band, %s may use %s%s.", quota.Band, quota.Owner, cmp.Or(quota.Granted.Text(), "any amount"), until)
		if used := quota.Used.Amount(); !quota.Granted.Cover(used) {
			a.console.Say("Its jobs already use %s. They go on, but none can be added or grow.", used)
		}
	})
	for d := range cell.Dimensions {
		verb.Flags().Var(limitFlag(request.Limits, d, func(text string) (int64, error) {
			if strings.EqualFold(text, "unlimited") {
				return liftLimit, nil
			}
			return d.Parse(text)
		}), d.String(), "the most "+d.String()+", or unlimited")
	}
	verb.Flags().Var(flagOf(&request.ExpiresIn, "DURATION", func(text string) (*durationpb.Duration, error) {
		if strings.EqualFold(text, "forever") {
			return durationpb.New(0), nil
		}
		return parsePositiveDuration(text)
	}), "for", "how long from now it lasts, or forever (the default for a new quota)")
	return verb
}

func (a *app) removeQuota() *cobra.Command {
	return a.quotaVerb(&api.SetQuotaRequest{Remove: true}, &cobra.Command{
		Use:   "remove OWNER --band BAND",
		Short: "Take away an owner's quota in one band; its jobs go on",
	}, func(quota *api.QuotaStatus) {
		a.console.Say("Removed the %s quota of %s.", quota.Band, quota.Owner)
		if used := quota.Used.Amount(); used != (cell.Amount{}) {
			a.console.Say("Its jobs there use %s, and go on.", used)
		}
	})
}

// quotaVerb completes a verb that sends the request for an owner and a band.
func (a *app) quotaVerb(request *api.SetQuotaRequest, verb *cobra.Command, report func(*api.QuotaStatus)) *cobra.Command {
	verb.Flags().Var(flagOf(&request.Band, "BAND", func(text string) (string, error) {
		band, err := cell.ParseBand(text)
		return band.String(), err
	}), "band", "batch, production or monitoring")
	completeFlag(verb, "band", cobra.FixedCompletions([]string{cell.Batch.String(), cell.Production.String(), cell.Monitoring.String()}, cobra.ShellCompDirectiveNoFileComp))
	verb.Args = cobra.MatchAll(takes(1, ownerOperand), func(*cobra.Command, []string) error {
		if request.Band == "" {
			return errors.New("missing --band: batch, production or monitoring")
		}
		return nil
	})
	verb.ValidArgsFunction = a.completeFirst(a.ownerNames)
	verb.RunE = a.connected(func(ctx context.Context, args []string) error {
		request.RequestId, request.Owner = operate.NewRequestID(), args[0]
		quota, err := operate.Call(ctx, a.session, a.session.Master.SetQuota, request)
		if err == nil {
			report(quota)
		}
		return err
	})
	return verb
}
