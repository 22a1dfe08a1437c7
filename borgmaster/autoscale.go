package borgmaster

import (
	"context"
	"slices"
	"time"

	"borgcell/borgmaster/control"
	"borgcell/cell"
	"borgcell/state"
)

const (
	// autoscaleInterval is about how often an idle poll brings a machine's usage.
	autoscaleInterval = 5 * time.Second
	// autoscaleBatch is how many jobs are measured under one lock of the view, and judged in one command.
	autoscaleBatch = 64
)

// autoscale shows control.Autoscale the load of each job that has it.
func (t *term) autoscale(ctx context.Context) error {
	for pause(ctx, autoscaleInterval) {
		var jobs []uint64
		var machines []string
		t.view.Read(func(view *state.Cell) {
			autoscaled := view.Autoscaled()
			for _, job := range autoscaled {
				jobs = append(jobs, job.Id)
			}
			machines = machinesOf(autoscaled...)
		})
		usage := t.usageOf(ctx, machines)
		for some := range slices.Chunk(jobs, autoscaleBatch) {
			if err := t.autoscaleJobs(ctx, some, usage); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (t *term) autoscaleJobs(ctx context.Context, ids []uint64, usage map[string]*cell.Usage) error {
	loads := make([]control.Load, len(ids))
	t.view.Read(func(view *state.Cell) {
		for i, id := range ids {
			loads[i] = loadOf(view, view.Job(id), usage)
		}
	})
	return t.do(ctx, "", func(tx *state.Tx) error {
		for i, id := range ids {
			if job := tx.Job(id); job != nil {
				control.Autoscale(tx, job, loads[i])
			}
		}
		return nil
	})
}

// loadOf counts a task that is being replaced as both of its placements, which share its load. The job may be nil.
func loadOf(view *state.Cell, job *state.Job, usage map[string]*cell.Usage) control.Load {
	load := control.Load{}
	if job == nil {
		return load
	}
	for sample := range samplesOf(job, usage) {
		if sample.Serving() && !view.Machine(sample.Machine).Unreachable {
			load[sample.Index] = load[sample.Index].Plus(sample.Used)
		}
	}
	return load
}
