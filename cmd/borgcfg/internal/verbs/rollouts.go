package verbs

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/operate"
)

// followingRollout completes a verb that sets a rollout going, and then follows it as up does.
func (a *app) followingRollout(verb *cobra.Command, begin func(ctx context.Context, args []string) (*api.JobChange, error)) *cobra.Command {
	var detach bool
	var timeout time.Duration
	addDetach(verb, &detach, &timeout)
	verb.RunE = a.connected(func(ctx context.Context, args []string) error {
		change, err := begin(ctx, args)
		if err != nil || detach {
			return err
		}
		return a.attend(ctx, timeout, func(ctx context.Context) error { return a.session.FollowChanges(ctx, []*api.JobChange{change}) })
	})
	return verb
}

func (a *app) restart() *cobra.Command {
	return a.followingRollout(&cobra.Command{
		Use:   "restart JOB[/INDEX]",
		Short: "Replace a service's tasks, or one of them, with fresh ones",
		Long: `Replace a service's tasks, or one of them, with fresh ones of the same version.

It goes as a rollout does: the new task first, and within max_unavailable.
If the new tasks do not turn healthy it is called off, with exit status 1.`,
		SuggestFor: []string{"bounce", "recycle"},
		Args:       takes(1, subjectOperand), ValidArgsFunction: a.completeFirst(a.subjectNames),
	}, func(ctx context.Context, args []string) (*api.JobChange, error) {
		change, err := operate.Call(ctx, a.session, a.session.Master.Restart, &api.RestartRequest{RequestId: operate.NewRequestID(), Name: args[0]})
		if err == nil {
			a.console.Say("Restarting %s of %s.", cell.Count(change.Disrupted, "task"), change.Name)
		}
		return change, err
	})
}

func (a *app) rollback() *cobra.Command {
	var version uint32
	var yes bool
	versionOperand := operand{"VERSION", func(text string) error {
		number, err := strconv.ParseUint(strings.TrimPrefix(text, "v"), 10, 32)
		if version = uint32(number); err != nil || number == 0 {
			return fmt.Errorf("%q is not a version: borgcfg get versions JOB lists them", text)
		}
		return nil
	}}
	verb := a.followingRollout(&cobra.Command{
		Use:   "rollback JOB [VERSION]",
		Short: "Take a service back to an earlier version",
		Long: `Take a service back to an earlier version, as a new one with the same spec.

Without VERSION it undoes the latest change that did not fail. 'borgcfg get
versions JOB' lists those that are kept. Change the job's file too, or the next
up brings the later spec back.`,
		SuggestFor: []string{"revert", "undo", "abort"},
		Args:       takes(1, jobOperand, versionOperand), ValidArgsFunction: a.completeFirst(a.jobNames),
	}, func(ctx context.Context, args []string) (*api.JobChange, error) {
		return a.session.Rollback(ctx, args[0], version, yes)
	})
	verb.Flags().BoolVarP(&yes, "yes", "y", false, "disrupt running tasks without asking")
	return verb
}

// steer returns a change that stands for the rollout as it was found.
func (a *app) steer(ctx context.Context, name string, action api.SteerRequest_Action, done string) (*api.JobChange, error) {
	job, err := a.session.Job(ctx, name)
	if err != nil {
		return nil, err
	}
	if _, err := operate.Call(ctx, a.session, a.session.Master.Steer, &api.SteerRequest{RequestId: operate.NewRequestID(), Job: name, Action: action}); err != nil {
		return nil, err
	}
	a.console.Say("%s: %s is %s.", job.Name, operate.RolloutName(job), done)
	return &api.JobChange{Name: job.Name, Action: api.JobChange_UPDATE, Version: job.Version, Disrupted: max(job.Tasks.GetOutdated(), 1)}, nil
}

func (a *app) pause() *cobra.Command {
	return &cobra.Command{
		Use:   "pause JOB",
		Short: "Hold a service's rollout where it is",
		Long: `Hold a service's rollout where it is.

Replacements that have begun go on to their end. The deadline does not run, and
nothing is rolled back, until 'borgcfg resume'.`,
		Args: takes(1, jobOperand), ValidArgsFunction: a.completeFirst(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			_, err := a.steer(ctx, args[0], api.SteerRequest_PAUSE, "paused")
			return err
		}),
	}
}

func (a *app) resume() *cobra.Command {
	return a.followingRollout(&cobra.Command{
		Use: "resume JOB", Short: "Go on with a rollout that is paused or has failed", SuggestFor: []string{"unpause", "continue"},
		Args: takes(1, jobOperand), ValidArgsFunction: a.completeFirst(a.jobNames),
	}, func(ctx context.Context, args []string) (*api.JobChange, error) {
		return a.steer(ctx, args[0], api.SteerRequest_RESUME, "resumed")
	})
}

func (a *app) promote() *cobra.Command {
	return a.followingRollout(&cobra.Command{
		Use: "promote JOB", Short: "Let a rollout go on past its canaries",
		Args: takes(1, jobOperand), ValidArgsFunction: a.completeFirst(a.jobNames),
	}, func(ctx context.Context, args []string) (*api.JobChange, error) {
		return a.steer(ctx, args[0], api.SteerRequest_PROMOTE, "promoted")
	})
}

func (a *app) getVersions() *cobra.Command {
	verb := kind(a, "versions", "The versions that a service can be rolled back to", nil, nil, view.Versions)
	verb.requires(jobOperand, a.jobNames)
	return verb.Command
}
