//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type placeOptions struct {
	Machines int    `json:"machines"`
	Jobs     int    `json:"jobs"`
	Tasks    uint32 `json:"tasks_per_job"`
	Clients  int    `json:"clients"`
	Kind     string `json:"kind"`
}

type placeResult struct {
	placeOptions
	PlacedSeconds    float64 `json:"placed_s"`
	PlacedPerSecond  float64 `json:"placed_per_s"`
	RunningSeconds   float64 `json:"running_s"`
	MasterCPUSeconds float64 `json:"master_cpu_s"`
	MasterMiB        float64 `json:"master_rss_mib"`
}

func placeCommand(r *rig) *cobra.Command {
	var o placeOptions
	command := &cobra.Command{
		Use:   "place",
		Short: "Time jobs from submitted to durably placed",
		Long: `Time jobs from submitted to durably placed, on simulated machines of 32 cores and 128GiB
that the master polls meanwhile. Each job is a request of its own, and each task asks for
0.1 cores and 128MiB. The clock starts before the first request. It is read when the API
shows every task placed, and again when every machine has reported its tasks running.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.Kind != "batch" && o.Kind != "service" || min(o.Machines, o.Jobs, int(o.Tasks), o.Clients) < 1 {
				return exit.Errorf(exit.Usage, "--kind is batch or service, and the counts are at least 1")
			}
			if o.Jobs*int(o.Tasks) > o.Machines*tasksPerMachine {
				return exit.Errorf(exit.Usage, "that many tasks do not fit: a machine holds %d", tasksPerMachine)
			}
			return repeat(command.Context(), r, o.measure)
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.Machines, "machines", 5000, "how many machines")
	flags.IntVar(&o.Jobs, "jobs", 100, "how many jobs")
	flags.Uint32Var(&o.Tasks, "tasks", 100, "how many tasks in each job")
	flags.IntVar(&o.Clients, "clients", 8, "how many requests are in flight at once")
	flags.StringVar(&o.Kind, "kind", "batch", "batch or service")
	return command
}

const tasksPerMachine = 320

func (o *placeOptions) measure(ctx context.Context, bed *testbed.Cell) (placeResult, error) {
	if err := addMachines(ctx, bed, o.Machines, "32", "128GiB"); err != nil {
		return placeResult{}, err
	}
	kind := cell.JobSpec_BATCH
	if o.Kind == "service" {
		kind = cell.JobSpec_SERVICE
	}
	var specs []*cell.JobSpec
	for i := range o.Jobs {
		specs = append(specs, smallJob(kind, fmt.Sprint("job-", i), o.Tasks))
	}
	before, beforeErr := footprintOf(bed.Master)
	start := time.Now()
	if err := submitAll(ctx, bed.Client, specs, o.Clients); err != nil {
		return placeResult{}, err
	}
	placedErr := awaitJobs(ctx, bed.Client, o.Jobs, func(job *api.JobStatus) bool { return job.Tasks.Starting+job.Tasks.Running == o.Tasks })
	placed := time.Since(start).Seconds()
	runningErr := awaitJobs(ctx, bed.Client, o.Jobs, func(job *api.JobStatus) bool { return job.Tasks.Running == o.Tasks })
	running := time.Since(start).Seconds()
	after, afterErr := footprintOf(bed.Master)
	return placeResult{
		placeOptions:  *o,
		PlacedSeconds: round(placed, 3), PlacedPerSecond: round(float64(o.Jobs)*float64(o.Tasks)/placed, 0), RunningSeconds: round(running, 3),
		MasterCPUSeconds: round(after.cpuSeconds-before.cpuSeconds, 2), MasterMiB: round(after.residentMiB, 0),
	}, errors.Join(beforeErr, placedErr, runningErr, afterErr)
}

func smallJob(kind cell.JobSpec_Kind, name string, tasks uint32) *cell.JobSpec {
	return &cell.JobSpec{Kind: kind, Name: name, Replicas: &tasks, Argv: []string{"/bin/true"}, Resources: &cell.Resources{CpuMillis: 100, RamBytes: 128 * cell.MiB}}
}

// submitAll sends one request for each job.
func submitAll(ctx context.Context, client api.MasterClient, specs []*cell.JobSpec, atOnce int) error {
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(atOnce)
	for _, spec := range specs {
		requests.Go(func() error {
			return persist(ctx, func(id string) error {
				_, err := client.Submit(ctx, &api.SubmitRequest{RequestId: id, File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
				return err
			})
		})
	}
	return requests.Wait()
}
