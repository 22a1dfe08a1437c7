package verbs

import (
	"context"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"borgcell/cell/api"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/operate"
)

const recentEvents = 8

func (a *app) status() *cobra.Command {
	verb := &cobra.Command{
		Use:               "status [JOB]",
		Short:             "Show how a job, or the whole cell, is doing",
		SuggestFor:        []string{"describe", "info", "show", "inspect"},
		Args:              takes(0, jobOperand),
		ValidArgsFunction: a.completeFirst(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if len(args) == 0 {
				return a.showHealth(ctx)
			}
			report, err := a.jobReport(ctx, args[0])
			if err != nil {
				return err
			}
			return a.write(report)
		}),
	}
	a.addOutput(verb)
	return verb
}

func (a *app) write(report view.Report) error {
	if a.output.isJSON() {
		return view.WriteJSON(a.console.Out, report)
	}
	return report.Write(a.console.Out)
}

func (a *app) jobReport(ctx context.Context, name string) (*view.JobReport, error) {
	job, err := a.session.Job(ctx, name)
	if err != nil {
		return nil, a.pointToHistory(ctx, name, err)
	}
	report := &view.JobReport{Job: job}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		report.Tasks, err = a.worstTasks(ctx, job)
		return err
	})
	group.Go(func() (err error) {
		report.Events, err = a.events(ctx, job.Name, recentEvents)
		return err
	})
	group.Go(func() (err error) {
		report.Sizing, err = operate.Call(ctx, a.session, a.session.Master.Size, &api.SizeRequest{Job: job.Name})
		return err
	})
	if job.GetTasks().GetPending()+job.GetTasks().GetQueued() > 0 || operate.Unfinished(job) {
		group.Go(func() (err error) {
			report.Why, err = a.explain(ctx, job.Name)
			return err
		})
	}
	return report, group.Wait()
}

// worstTasks fetches enough of a job's tasks to hold the worst, however many it has.
func (a *app) worstTasks(ctx context.Context, job *api.JobStatus) ([]*api.TaskStatus, error) {
	const fewEnoughToFetch = 2000
	if job.Replicas <= fewEnoughToFetch {
		tasks, err := a.tasks(ctx, &api.ListTasksRequest{Name: job.Name})
		return view.WorstTasks(tasks), err
	}
	var tasks []*api.TaskStatus
	for _, state := range view.TaskStatesWorstFirst {
		some, err := a.tasks(ctx, &api.ListTasksRequest{Name: job.Name, States: []string{state}, Limit: view.MostRows})
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, some...)
	}
	return view.WorstTasks(tasks), nil
}

func (a *app) explain(ctx context.Context, job string) (*api.Explanation, error) {
	return operate.Call(ctx, a.session, a.session.Master.Why, &api.WhyRequest{Job: job})
}

func (a *app) why() *cobra.Command {
	verb := &cobra.Command{
		Use:               "why JOB",
		Short:             "Explain why a job's tasks are pending, and what would let them run",
		SuggestFor:        []string{"explain"},
		Args:              takes(1, subjectOperand),
		ValidArgsFunction: a.completeFirst(a.jobNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			why, err := a.explain(ctx, a.fullName(args[0])) // A job's pending tasks all wait for the same thing.
			if err != nil {
				return err
			}
			return a.write(view.WhyReport{Why: why})
		}),
	}
	a.addOutput(verb)
	return verb
}

func (a *app) logs() *cobra.Command {
	var options operate.LogOptions
	verb := &cobra.Command{
		Use:   "logs JOB[/INDEX]",
		Short: "Print the output of a task, or of all of a job's",
		Long: `Print the output of a task, or of all of a job's.

One task's output is passed on byte for byte. That of several comes in whole
lines, each starting with [INDEX]. What tasks wrote to standard error goes to
standard error. With -o json each line is one object: task, stream and text.`,
		Example:           "  borgcfg logs web -f\n  borgcfg logs crunch/17 --previous",
		SuggestFor:        []string{"tail"},
		Args:              takes(1, subjectOperand),
		ValidArgsFunction: a.completeFirst(a.subjectNames),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			options.Name, options.JSON = args[0], a.output.isJSON()
			return a.session.Logs(ctx, options)
		}),
	}
	verb.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on, through restarts, until the tasks have finished")
	verb.Flags().BoolVarP(&options.Previous, "previous", "p", false, "print the attempt before the latest")
	verb.Flags().StringVar(&options.Sidecar, "sidecar", "", "print the output of the sidecar of this `NAME`")
	verb.Flags().BoolVar(&options.Check, "check", false, "print what the command of a health check wrote when it last failed")
	verb.MarkFlagsMutuallyExclusive("follow", "previous")
	verb.MarkFlagsMutuallyExclusive("check", "follow")
	verb.MarkFlagsMutuallyExclusive("check", "sidecar")
	a.addOutput(verb)
	return verb
}
