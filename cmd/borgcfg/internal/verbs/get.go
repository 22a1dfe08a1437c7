package verbs

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/operate"
)

func (a *app) get() *cobra.Command {
	verb := family("get KIND [NAME]", "List jobs, tasks, machines, users, quotas and more", "KIND",
		kind(a, "jobs", "Jobs, with how their tasks stand", &jobOperand, a.jobNames, view.Jobs).Command,
		kind(a, "tasks", "The tasks of a job, or of all that are not down", &subjectOperand, a.subjectNames, view.Tasks).Command,
		a.getVersions(),
		kind(a, "allocs", "The allocs of a set, or of all, with the tasks inside", &operand{"SET", jobOperand.check}, a.allocSetNames, view.Allocs).Command,
		a.getVolumes(),
		a.getSecrets(),
		kind(a, "machines", "Machines, with what is allocated on them", &machineOperand, a.machineNames, view.Machines).Command,
		kind(a, "masters", "The cell's masters", nil, nil, view.Masters).Command,
		a.getEvents(),
		a.getAddresses(),
		kind(a, "users", "Users, with their roles and teams", &userOperand, a.userNames, view.Users).Command,
		kind(a, "teams", "Teams, with their members and shares", &teamOperand, a.teamNames, view.Teams).Command,
		kind(a, "quotas", "What each owner uses, and was granted, in each band", &ownerOperand, a.ownerNames, view.Quotas).Command,
		kind(a, "pools", "Pools of machines, with who may use them", &poolOperand, a.poolNames, view.Pools).Command,
		kind(a, "schedulers", "Outside schedulers, with whether they are connected", &schedulerOperand, a.userNames, view.Schedulers).Command,
		kind(a, "tokens", "Tokens that have not expired", &tokenOperand, a.tokenIDs, view.Tokens).Command,
		kind(a, "unknown tasks", "Tasks that machines run and a restored cell does not know", &subjectOperand, a.unknownNames, view.Unknown).Command,
	)
	verb.SuggestFor = []string{"list", "ls", "ps", "jobs", "tasks", "machines", "events"}
	a.addOutput(verb)
	return verb
}

func (a *app) getEvents() *cobra.Command {
	q := kind(a, "events", "The latest events of the cell, a job or a task, oldest first", &subjectOperand, a.subjectNames, view.Events)
	q.request.Events = a.addEventFilters(q.Command)
	q.Flag("limit").Usage = "show the latest `N` (default 100), or the first N of what is sorted or grouped"
	return q.Command
}

// family makes a verb that only chooses between others.
func family(use, short, what string, members ...*cobra.Command) *cobra.Command {
	verb := &cobra.Command{Use: use, Short: short, SuggestionsMinimumDistance: 2, DisableFlagsInUseLine: true}
	verb.AddCommand(members...)
	verb.Run = func(*cobra.Command, []string) {} // Cobra checks the arguments only of a verb that runs.
	verb.Args = func(_ *cobra.Command, args []string) error {
		choices := strings.Join(namesOf(members, (*cobra.Command).Name), ", ")
		if len(args) == 0 {
			return fmt.Errorf("missing %s, one of: %s", what, choices)
		}
		if likely := verb.SuggestionsFor(args[0]); len(likely) > 0 {
			return fmt.Errorf("%q is not one of: %s; did you mean %s?", args[0], choices, likely[0])
		}
		return fmt.Errorf("%q is not one of: %s", args[0], choices)
	}
	return verb
}

func (a *app) describe(ctx context.Context) (*api.DescribeReply, error) {
	return operate.Call(ctx, a.session, a.session.Master.Describe, &api.DescribeRequest{})
}

func (a *app) tasks(ctx context.Context, request *api.ListTasksRequest) ([]*api.TaskStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListTasks, request, (*api.TaskPage).GetTasks)
}

func (a *app) machines(ctx context.Context, name string) ([]*api.MachineStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListMachines, &api.ListRequest{Name: name}, (*api.MachinePage).GetMachines)
}

func (a *app) events(ctx context.Context, name string, limit uint32) ([]*api.EventStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListEvents, &api.ListEventsRequest{Name: name, Limit: limit}, (*api.EventPage).GetEvents)
}

func (a *app) tokens(ctx context.Context, id string) ([]*api.TokenStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListTokens, &api.ListRequest{Name: id}, (*api.TokenPage).GetTokens)
}

func (a *app) allocs(ctx context.Context, set string) ([]*api.AllocStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListAllocs, &api.ListRequest{Name: set}, (*api.AllocPage).GetAllocs)
}

func (a *app) users(ctx context.Context, name string) ([]*api.UserStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListUsers, &api.ListRequest{Name: name}, (*api.UserPage).GetUsers)
}

func (a *app) teams(ctx context.Context, name string) ([]*api.TeamStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListTeams, &api.ListRequest{Name: name}, (*api.TeamPage).GetTeams)
}

func (a *app) quotas(ctx context.Context, owner string) ([]*api.QuotaStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListQuotas, &api.ListRequest{Name: owner}, (*api.QuotaPage).GetQuotas)
}

func (a *app) pools(ctx context.Context, name string) ([]*api.PoolStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListPools, &api.ListRequest{Name: name}, (*api.PoolPage).GetPools)
}
