//go:build linux

package peers

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"borgcell/cmd/borgbench/internal/workload"
)

// quiet lets a peer finish starting before the clock does.
const quiet = 3 * time.Second

// A placer is a control plane that has machines and no agents.
type placer interface {
	// submit uses the connection of one of the work's clients.
	submit(ctx context.Context, client int, job workload.Job) error
	// awaitPlaced may be called before the jobs are submitted.
	awaitPlaced(ctx context.Context, jobs []workload.Job) error
}

// A runner has one real machine.
type runner interface {
	start(ctx context.Context, job workload.Job) error
	// awaitSuccess fails if a task does.
	awaitSuccess(ctx context.Context, job workload.Job) error
}

func place(ctx context.Context, p placer, clients int, jobs []workload.Job) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return workload.Share(ctx, clients, len(jobs), func(ctx context.Context, client, i int) error { return p.submit(ctx, client, jobs[i]) })
	})
	group.Go(func() error { return p.awaitPlaced(ctx, jobs) })
	return group.Wait()
}

func timePlacement(ctx context.Context, box *sandbox, p placer, work Work) (outcome Outcome, err error) {
	if err = place(ctx, p, work.Place.Clients, work.Place.Standing); err == nil {
		err = place(ctx, p, 1, []workload.Job{workload.Small("warm-up", 2)})
	}
	if err != nil {
		return outcome, err
	}
	time.Sleep(quiet)
	start := time.Now()
	if err := place(ctx, p, work.Place.Clients, work.Place.Jobs); err != nil {
		return outcome, err
	}
	outcome.Tasks, outcome.Took = workload.Tasks(work.Place.Jobs), time.Since(start)
	time.Sleep(work.Settle)
	outcome.MiB, err = box.residentMiB()
	return outcome, err
}

func timeStarts(ctx context.Context, box *sandbox, r runner, tasks int) (outcome Outcome, err error) {
	time.Sleep(quiet)
	for ; outcome.Tasks < tasks; outcome.Tasks++ {
		job := workload.Small(fmt.Sprint("job-", outcome.Tasks), 1)
		file := box.path(job.Name + ".stamp")
		job.Argv = []string{"/bin/sh", "-c", fmt.Sprintf("%s > %q", workload.StampCommand, file)}
		var stamp time.Time
		start := time.Now()
		if err = r.start(ctx, job); err == nil {
			err = retry(ctx, func() error { // The peer is asked nothing until its task has run.
				text, err := os.ReadFile(file)
				if err == nil {
					stamp, err = workload.ParseStamp(text)
				}
				return err
			})
		}
		if err == nil {
			err = r.awaitSuccess(ctx, job)
		}
		if err != nil {
			return outcome, err
		}
		outcome.Starts = append(outcome.Starts, stamp.Sub(start))
		time.Sleep(rand.N(time.Second)) // Or the submissions would fall in step with the peer's loops.
	}
	return outcome, nil
}

func timeLaunch(ctx context.Context, r runner, tasks int) (Outcome, error) {
	time.Sleep(quiet)
	job, start := workload.Small("job", tasks), time.Now()
	err := r.start(ctx, job)
	if err == nil {
		err = r.awaitSuccess(ctx, job)
	}
	return Outcome{Tasks: tasks, Took: time.Since(start)}, err
}
