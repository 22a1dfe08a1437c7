//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/testbed"
)

// watchedAtOnce keeps a watch cheap. The master looks at each watched job after each commit,
// and then keeps quiet for ten times as long as that took.
const watchedAtOnce = 200

func specOf(job workload.Job) *cell.JobSpec {
	spec := &cell.JobSpec{
		Kind: cell.JobSpec_BATCH, Name: job.Name, Replicas: new(uint32(job.Tasks)), Argv: job.Argv, Scheduler: job.Scheduler,
		Resources: &cell.Resources{CpuMillis: int64(job.Millis), RamBytes: int64(job.MiB) * cell.MiB},
	}
	if job.Service {
		spec.Kind = cell.JobSpec_SERVICE
	}
	if len(job.AvoidRacks) > 0 {
		spec.Constraints = []string{`!(attrs.rack in ["` + strings.Join(job.AvoidRacks, `", "`) + `"])`}
	}
	return spec
}

func specsOf(jobs []workload.Job) (specs []*cell.JobSpec) {
	for _, job := range jobs {
		specs = append(specs, specOf(job))
	}
	return specs
}

func services(name string, tasks int) workload.Job {
	job := workload.Small(name, tasks)
	job.Service = true
	return job
}

func stuckService() *cell.JobSpec {
	spec := specOf(services("stuck", 10))
	spec.Constraints = []string{"false"}
	return spec
}

func submit(ctx context.Context, master api.MasterClient, spec *cell.JobSpec) error {
	return persist(ctx, func(id string) error {
		_, err := master.Submit(ctx, &api.SubmitRequest{RequestId: id, File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
		return err
	})
}

// submitAll sends one request for each job.
func submitAll(ctx context.Context, master api.MasterClient, specs []*cell.JobSpec, atOnce int) error {
	return workload.Share(ctx, atOnce, len(specs), func(ctx context.Context, _, i int) error { return submit(ctx, master, specs[i]) })
}

func isPlaced(job *api.JobStatus) bool  { return job.Tasks.Starting+job.Tasks.Running == job.Replicas }
func isRunning(job *api.JobStatus) bool { return job.Tasks.Running == job.Replicas }
func hasEnded(job *api.JobStatus) bool  { return job.Ended != nil }

// awaitEach returns once reached has held for each of the jobs.
func awaitEach(ctx context.Context, master api.MasterClient, specs []*cell.JobSpec, reached func(*api.JobStatus) bool) error {
	for some := range slices.Chunk(specs, watchedAtOnce) {
		var names []string
		for _, spec := range some {
			names = append(names, spec.Name)
		}
		if err := persist(ctx, func(string) error { return awaitJobs(ctx, master, len(names), reached, names...) }); err != nil {
			return err
		}
	}
	return nil
}

// reach submits a job, and waits until reached holds for it.
func reach(ctx context.Context, master api.MasterClient, spec *cell.JobSpec, reached func(*api.JobStatus) bool) error {
	if err := submit(ctx, master, spec); err != nil {
		return err
	}
	return awaitEach(ctx, master, []*cell.JobSpec{spec}, reached)
}

// establish returns once all of the jobs' tasks are running.
func establish(ctx context.Context, bed *testbed.Cell, jobs []workload.Job) error {
	specs := specsOf(jobs)
	if err := submitAll(ctx, bed.Client, specs, usualClients); err != nil {
		return err
	}
	return awaitEach(ctx, bed.Client, specs, isRunning)
}

// census is how many tasks the API shows in each state.
type census struct{ pending, running, succeeded int }

// countTasks counts those of the jobs whose names begin with a prefix.
func countTasks(ctx context.Context, master api.MasterClient, prefix string) (sum census, err error) {
	var jobs []*api.JobStatus
	err = persist(ctx, func(string) error {
		stream, err := master.ListJobs(ctx, &api.ListRequest{})
		jobs, err = testbed.Collect(stream, err, (*api.JobPage).GetJobs)
		return err
	})
	for _, job := range jobs {
		if strings.HasPrefix(job.Name, "admin/"+prefix) {
			sum.pending += int(job.Tasks.Pending)
			sum.running += int(job.Tasks.Running)
			sum.succeeded += int(job.Tasks.Succeeded)
		}
	}
	return sum, err
}

// connect returns a client that has a connection to itself, open until ctx ends.
func connect(ctx context.Context, bed *testbed.Cell) (api.MasterClient, error) {
	connection, err := client.Connect(bed.Admin)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { connection.Close() })
	master := api.NewMasterClient(connection)
	return master, persist(ctx, func(string) error {
		_, err := master.Describe(ctx, &api.DescribeRequest{})
		return err
	})
}

// A flood is jobs that some clients are ready to submit as fast as they can.
type flood struct {
	watcher api.MasterClient
	clients []api.MasterClient
	specs   []*cell.JobSpec
}

func newFlood(ctx context.Context, bed *testbed.Cell, jobs []workload.Job, clients int) (*flood, error) {
	f := &flood{watcher: bed.Client, specs: specsOf(jobs)}
	for range clients {
		master, err := connect(ctx, bed)
		if err != nil {
			return nil, err
		}
		f.clients = append(f.clients, master)
	}
	return f, nil
}

// place returns how long it took until every task was seen placed. The watch follows the submissions a few jobs at a time.
func (f *flood) place(ctx context.Context) (time.Duration, error) {
	acknowledged := make(chan *cell.JobSpec, len(f.specs))
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	group.Go(func() error {
		defer close(acknowledged)
		return workload.Share(ctx, len(f.clients), len(f.specs), func(ctx context.Context, worker, i int) error {
			err := submit(ctx, f.clients[worker], f.specs[i])
			if err == nil {
				acknowledged <- f.specs[i]
			}
			return err
		})
	})
	group.Go(func() error {
		var unwatched []*cell.JobSpec
		for spec := range acknowledged {
			if unwatched = append(unwatched, spec); len(unwatched) == watchedAtOnce {
				if err := awaitEach(ctx, f.watcher, unwatched, isPlaced); err != nil {
					return err
				}
				unwatched = nil
			}
		}
		return awaitEach(ctx, f.watcher, unwatched, isPlaced)
	})
	err := group.Wait()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the tasks were not all placed within --timeout: %w", err)
	}
	return time.Since(start), err
}
