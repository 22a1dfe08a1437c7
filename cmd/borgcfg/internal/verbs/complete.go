package verbs

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

const (
	// The user's shell is frozen meanwhile.
	completionPatience = time.Second
	mostTaskNames      = 1000
)

// A nameSource lists what the cell has that the typed text may be the start of.
type nameSource func(ctx context.Context, typed string) ([]string, error)

// completeEach completes every argument from the cell.
func (a *app) completeEach(source nameSource) cobra.CompletionFunc {
	return func(verb *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		a.console = console.New(io.Discard, io.Discard)
		ctx, cancel := context.WithTimeout(verb.Context(), completionPatience)
		defer cancel()
		var matches []string
		if a.connect() == nil {
			names, _ := source(ctx, typed) // A prompt is no place for an error.
			for _, name := range names {
				if strings.HasPrefix(name, typed) {
					matches = append(matches, name)
				}
			}
		}
		return matches, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFirst completes the first argument from the cell, and no other.
func (a *app) completeFirst(source nameSource) cobra.CompletionFunc {
	return a.completeFirstThen(source, cobra.NoFileCompletions)
}

func (a *app) completeFirstThen(source nameSource, later cobra.CompletionFunc) cobra.CompletionFunc {
	return func(verb *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return later(verb, args, typed)
		}
		return a.completeEach(source)(verb, args, typed)
	}
}

func completeFlag(verb *cobra.Command, name string, complete cobra.CompletionFunc) {
	// This fails only for a flag that does not exist, or has a completion already.
	_ = verb.RegisterFlagCompletionFunc(name, complete)
}

var completeJobFile = cobra.FixedCompletions([]string{"borg", "json"}, cobra.ShellCompDirectiveFilterFileExt)

func (a *app) jobNames(ctx context.Context, typed string) ([]string, error) {
	jobs, err := a.session.Jobs(ctx, "")
	return namesOf(jobs, func(job *api.JobStatus) string { return a.asTyped(job.Name, typed) }), err
}

// subjectNames lists jobs, or once one and a slash are typed, its tasks.
func (a *app) subjectNames(ctx context.Context, typed string) ([]string, error) {
	jobs, err := a.session.Jobs(ctx, "")
	var names []string
	for _, job := range jobs {
		name := a.asTyped(job.Name, typed)
		names = append(names, name)
		if strings.HasPrefix(typed, name+"/") {
			for index := range min(job.Replicas, mostTaskNames) {
				names = append(names, cell.TaskName(name, index))
			}
		}
	}
	return names, err
}

// asTyped leaves the user's own name off a job's, unless they have typed it.
func (a *app) asTyped(job, typed string) string {
	if strings.HasPrefix(typed, a.user+"/") {
		return job
	}
	return strings.TrimPrefix(job, a.user+"/")
}

func (a *app) machineNames(ctx context.Context, _ string) ([]string, error) {
	return listNames(ctx, a, a.session.Master.ListMachines, (*api.MachinePage).GetMachines, (*api.MachineStatus).GetName)
}

func (a *app) tokenIDs(ctx context.Context, _ string) ([]string, error) {
	return listNames(ctx, a, a.session.Master.ListTokens, (*api.TokenPage).GetTokens, (*api.TokenStatus).GetId)
}

func (a *app) userNames(ctx context.Context, _ string) ([]string, error) {
	return listNames(ctx, a, a.session.Master.ListUsers, (*api.UserPage).GetUsers, (*api.UserStatus).GetName)
}

func (a *app) teamNames(ctx context.Context, _ string) ([]string, error) {
	return listNames(ctx, a, a.session.Master.ListTeams, (*api.TeamPage).GetTeams, (*api.TeamStatus).GetName)
}

func (a *app) ownerNames(ctx context.Context, typed string) ([]string, error) {
	users, usersErr := a.userNames(ctx, typed)
	teams, teamsErr := a.teamNames(ctx, typed)
	return append(users, teams...), errors.Join(usersErr, teamsErr)
}

func (a *app) poolNames(ctx context.Context, _ string) ([]string, error) {
	return listNames(ctx, a, a.session.Master.ListPools, (*api.PoolPage).GetPools, (*api.PoolStatus).GetName)
}

func (a *app) allocSetNames(ctx context.Context, typed string) ([]string, error) {
	jobs, err := a.session.Jobs(ctx, "")
	sets := slices.DeleteFunc(jobs, func(job *api.JobStatus) bool { return job.Kind != cell.JobSpec_ALLOC_SET.Word() })
	return namesOf(sets, func(set *api.JobStatus) string { return a.asTyped(set.Name, typed) }), err
}

func namesOf[T any](items []T, nameOf func(T) string) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = nameOf(item)
	}
	return names
}

// listNames names all of one kind of thing.
func listNames[Page, Item any](ctx context.Context, a *app, list operate.Stream[api.ListRequest, Page], itemsOf func(*Page) []Item, nameOf func(Item) string) ([]string, error) {
	items, err := operate.List(ctx, a.session, list, &api.ListRequest{}, itemsOf)
	return namesOf(items, nameOf), err
}
