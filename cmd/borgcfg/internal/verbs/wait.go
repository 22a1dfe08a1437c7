package verbs

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/operate"
)

func (a *app) wait() *cobra.Command {
	var all bool
	var stage operate.Stage
	var timeout time.Duration
	verb := &cobra.Command{
		Use:   "wait {JOB... | --all}",
		Short: "Wait until jobs are placed, running or done",
		Long: `Wait until jobs are placed, running or done.

A later stage counts as reached. wait exits with status 1 as soon as a job has
failed or been stopped, since it will then never get there.`,
		Example: "  borgcfg wait crunch --timeout 10m\n  borgcfg wait --all --for placed",
		Args: func(verb *cobra.Command, args []string) error {
			switch {
			case all && len(args) > 0:
				return errors.New("give jobs or --all, not both")
			case all:
				return nil
			}
			return takesMany(operand{"JOB or --all", jobOperand.check})(verb, args)
		},
		ValidArgsFunction: a.completeEach(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			ctx, cancel := operate.WithTimeout(ctx, timeout)
			defer cancel()
			jobs := namesOf(args, a.fullName)
			if all {
				var err error
				if jobs, err = a.liveJobs(ctx, stage); err != nil {
					return err
				}
			}
			return a.session.Wait(ctx, jobs, stage)
		}),
	}
	verb.Flags().BoolVar(&all, "all", false, "wait for all jobs of yours and your teams (of everyone, for an admin) that are not down; with --for done, the batch jobs")
	addChoice(verb, &stage, "for", "", "the stage to wait for (default done for batch jobs, running for the rest)",
		string(operate.Placed), string(operate.Running), string(operate.Done))
	addTimeout(verb, &timeout)
	return verb
}

// liveJobs lists the user's jobs that are not down, and that have such a stage.
func (a *app) liveJobs(ctx context.Context, stage operate.Stage) ([]string, error) {
	users, ownJob := []*api.UserStatus{{Name: a.user}}, ""
	var err error
	if a.self.Kind == identity.Task { // Its own job cannot end while it waits.
		ownJob = path.Dir(a.self.Name)
	} else if users, err = a.users(ctx, a.user); err != nil {
		return nil, err
	}
	jobs, err := a.session.Jobs(ctx, "")
	var names []string
	for _, job := range jobs {
		concerned := slices.ContainsFunc(users, func(user *api.UserStatus) bool { return answersFor(user, job) })
		if concerned && job.Name != ownJob && !operate.IsDown(job) && (stage != operate.Done || job.Kind == "batch") {
			names = append(names, job.Name)
		}
	}
	if err == nil && len(names) == 0 {
		a.console.Say("There are no jobs to wait for.")
	}
	return names, err
}

func answersFor(user *api.UserStatus, job *api.JobStatus) bool {
	owner, _, _ := strings.Cut(job.Name, "/")
	return user.Role == "admin" || owner == user.Name || slices.Contains(user.Teams, owner)
}

func (a *app) users(ctx context.Context, name string) ([]*api.UserStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListUsers, &api.ListRequest{Name: name}, (*api.UserPage).GetUsers)
}
