package verbs

import (
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
)

// addEventFilters gives a verb the flags that choose events. They fill in the request that it returns.
func (a *app) addEventFilters(verb *cobra.Command) *api.ListEventsRequest {
	filter, flags, now := &api.ListEventsRequest{}, verb.Flags(), time.Now()
	flags.Var(checkedFlag(&filter.Machine, "MACHINE", cell.CheckMachineName), "machine", "only those of this machine, and of tasks on it")
	flags.Var(checkedFlag(&filter.Owner, "OWNER", cell.CheckLabel), "owner", "only those of this owner's jobs, secrets, volumes and quota")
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
