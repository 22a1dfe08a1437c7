package borgmaster

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// sizedTasks bounds how many of a job's finished tasks are read to size it.
const sizedTasks = 2000

// samplesOf yields the usage of a job's running tasks.
func samplesOf(job *state.Job, usage map[string]*cell.Usage) iter.Seq[views.Sample] {
	return func(yield func(views.Sample) bool) {
		for m := range job.Machines() {
			for sample := range views.Samples(m, usage[m.Name]) {
				if sample.JobId == job.Id && !yield(sample) {
					return
				}
			}
		}
	}
}

func (userAPI) ListUsage(request *api.ListRequest, stream api.Master_ListUsageServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	var tasks taskRange
	var jobID uint64
	var machines []string
	if request.Name == "" {
		machines = c.namesOfMachines()
	} else if _, err := c.readTasks(ctx, request.Name, func(_ cell.Name, job *state.Job, found taskRange) {
		tasks, jobID, machines = found, job.Id, machinesOf(job)
	}); err != nil {
		return err
	}
	// A few machines at a time, so that a large cell's listing does not hold up commits.
	slices.Sort(machines)
	for some := range slices.Chunk(machines, 32) {
		var page []*api.TaskUsage
		usage := c.usageOf(ctx, some)
		c.view.Read(func(view *state.Cell) {
			for _, name := range some {
				if m := view.Machine(name); m != nil {
					for sample := range views.Samples(m, usage[name]) {
						if jobID == 0 && !views.IsAlloc(view, sample) || sample.JobId == jobID && sample.Index >= tasks.first && sample.Index < tasks.end {
							page = append(page, views.TaskUsage(view, sample))
						}
					}
				}
			}
		})
		slices.SortFunc(page, func(a, b *api.TaskUsage) int { return strings.Compare(a.Name, b.Name) })
		if err := sendPages(page, func(page []*api.TaskUsage) error { return stream.Send(&api.UsagePage{Tasks: page}) }); err != nil {
			return err
		}
	}
	return nil
}

func (userAPI) Size(ctx context.Context, request *api.SizeRequest) (*api.Sizing, error) {
	c := callOf(ctx)
	names, err := c.jobNames(request.Job)
	if err != nil {
		return nil, err
	}
	var record *cell.Job
	var requested cell.Amount
	var measures []views.Measure
	// Only what the current version has done says anything about it.
	measureExit := func(p *cell.Placement) {
		if exit := p.Progress.GetExit(); exit.GetPeak().GetRamBytes() > 0 && p.Version >= record.RunnableVersion {
			seen := time.Duration(max(exit.AtMs-p.Progress.StartedMs, 0)) * time.Millisecond
			measures = append(measures, views.Measure{Peak: exit.Peak.Amount(), Seen: seen, Whole: exit.Succeeded()})
		}
	}
	var machines []string
	c.view.Read(func(view *state.Cell) {
		if job := view.JobNamed(names[0]); job != nil {
			machines = machinesOf(job)
		}
	})
	usage := c.usageOf(ctx, machines)
	head, err := c.read(ctx, func(view *state.Cell) error {
		job, err := view.FindJob(names[0])
		if err != nil {
			return err
		}
		record, requested = job.Job, job.Spec.Resources.Amount()
		for sample := range samplesOf(job, usage) {
			if !job.Outdated(sample.Placement) {
				measures = append(measures, views.Measure{Peak: sample.Peak, Seen: time.Since(time.UnixMilli(sample.ReportedMs))})
			}
		}
		for p := range job.Placements() {
			measureExit(p)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	ended, err := c.endedPlacements(ctx, head.Position, record, 0, sizedTasks-1)
	for _, p := range ended {
		measureExit(p)
	}
	return views.Size(requested, measures), err
}
