package verbs

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/borgcfg/internal/view"
	"borgcell/cmd/internal/exit"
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

// showHealth still fails for a cell that cannot be reached, but first says what it can of each master.
func (a *app) showHealth(ctx context.Context) error {
	health, err := operate.Call(ctx, a.session, a.session.Master.Health, &api.HealthRequest{})
	if exit.Code(err) == exit.Unreachable {
		health = outage(ctx)
	}
	if health != nil {
		if failure := a.write(&view.CellReport{Health: health}); err == nil {
			return failure
		}
	}
	return err
}

func outage(ctx context.Context) *api.CellHealth {
	_, credentials, err := client.FindCredentials()
	if err != nil {
		return nil
	}
	keyring, err := credentials.Keyring()
	if err != nil {
		return nil
	}
	return operate.Outage(ctx, credentials.Masters, keyring.ToMaster())
}

func (a *app) tasks(ctx context.Context, request *api.ListTasksRequest) ([]*api.TaskStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListTasks, request, (*api.TaskPage).GetTasks)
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

func (a *app) events(ctx context.Context, name string, limit uint32) ([]*api.EventStatus, error) {
	return operate.List(ctx, a.session, a.session.Master.ListEvents, &api.ListEventsRequest{Name: name, Limit: limit}, (*api.EventPage).GetEvents)
}
