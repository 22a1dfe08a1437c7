package verbs

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

// addEventFilters gives a verb the flags that choose events. They fill in the request that it returns.
func (a *app) addEventFilters(verb *cobra.Command) *api.ListEventsRequest {
	filter, flags, now := &api.ListEventsRequest{}, verb.Flags(), time.Now()
	name := func(check func(string) error) func(string) (string, error) {
		return func(text string) (string, error) { return text, check(text) }
	}
	flags.Var(flagOf(&filter.Machine, "MACHINE", name(cell.CheckMachineName)), "machine", "only those of this machine, and of tasks on it")
	flags.Var(flagOf(&filter.Owner, "OWNER", name(cell.CheckLabel)), "owner", "only those of this owner's jobs, secrets, volumes and quota")
	flags.StringVar(&filter.Actor, "actor", "", "only what this `USER` did")
	flags.StringSliceVar(&filter.Kinds, "kind", nil, "only these `KINDS`, such as submitted,evicted")
	flags.StringSliceVar(&filter.Causes, "cause", nil, "only tasks that were stopped, or ended, for these `CAUSES`, such as preempted,drain")
	flags.Var(momentFlag(&filter.Since, now), "since", "from this time on: "+cell.MomentForms)
	flags.Var(momentFlag(&filter.Until, now), "until", "before this time")
	completeFlag(verb, "machine", a.completeEach(a.machineNames))
	completeFlag(verb, "owner", a.completeEach(a.ownerNames))
	completeFlag(verb, "actor", a.completeEach(a.userNames))
	completeFlag(verb, "kind", cobra.FixedCompletions(cell.EventKinds(), cobra.ShellCompDirectiveNoFileComp))
	completeFlag(verb, "cause", cobra.FixedCompletions(cell.EventCauses(), cobra.ShellCompDirectiveNoFileComp))
	verb.Args = cobra.MatchAll(verb.Args, func(*cobra.Command, []string) error { return filter.Check() })
	return filter
}

// pointToHistory adds to the error for a job that the cell has forgotten, if it still has events.
func (a *app) pointToHistory(ctx context.Context, job string, err error) error {
	if status.Code(err) == codes.NotFound {
		if events, _ := a.events(ctx, job, 1); len(events) > 0 {
			return fmt.Errorf("%s has ended, and only its history is left: borgcfg get events %[1]s", job)
		}
	}
	return err
}
