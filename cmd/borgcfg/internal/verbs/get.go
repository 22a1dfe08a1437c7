package verbs

import (
	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cmd/borgcfg/internal/view"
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
		kind(a, "schedulers", "Outside schedulers, with whether they are connected", &operand{"SCHEDULER", cell.CheckLabel}, a.userNames, view.Schedulers).Command,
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
