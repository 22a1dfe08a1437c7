//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type preemptOptions struct {
	Machines int `json:"machines"`
	Clients  int `json:"clients"`
}

type preemptResult struct {
	preemptOptions
	Victims          int     `json:"victims"`
	Seconds          float64 `json:"wall_s"`
	PerSecond        float64 `json:"preemptors_per_s"`
	MasterCPUSeconds float64 `json:"master_cpu_s"`
}

func preemptCommand(r *rig) *cobra.Command {
	var o preemptOptions
	command := &cobra.Command{
		Use:   "preempt",
		Short: "Time production jobs that each have to evict three batch tasks",
		Long: `Time production jobs that each have to evict three batch tasks.

Each simulated machine has 32 cores, and is filled by four batch jobs of 7.9. Then come as many
production jobs of 23 cores as there are machines, each a request of its own. The clock stops
when the API shows all of those running, and every victim stopped and pending again.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if min(o.Machines, o.Clients) < 1 {
				return exit.Errorf(exit.Usage, "the counts are at least 1")
			}
			return repeat(command.Context(), r, o.measure)
		},
	}
	command.Flags().IntVar(&o.Machines, "machines", 500, "how many machines")
	command.Flags().IntVar(&o.Clients, "clients", 32, "how many requests are in flight at once")
	return command
}

func singleTaskJobs(kind cell.JobSpec_Kind, prefix string, count int, cpuMillis int64) []*cell.JobSpec {
	var specs []*cell.JobSpec
	for i := range count {
		specs = append(specs, &cell.JobSpec{
			Kind: kind, Name: fmt.Sprint(prefix, i), Argv: []string{"/bin/true"}, Resources: &cell.Resources{CpuMillis: cpuMillis, RamBytes: 128 * cell.MiB},
		})
	}
	return specs
}

func (o *preemptOptions) measure(ctx context.Context, bed *testbed.Cell) (preemptResult, error) {
	low, high := singleTaskJobs(cell.JobSpec_BATCH, "low-", 4*o.Machines, 7900), singleTaskJobs(cell.JobSpec_SERVICE, "high-", o.Machines, 23_000)
	err := addMachines(ctx, bed, o.Machines, false)
	if err == nil {
		err = submitAll(ctx, bed.Client, low, o.Clients)
	}
	if err == nil {
		err = awaitJobs(ctx, bed.Client, len(low), func(job *api.JobStatus) bool { return job.Tasks.Running == 1 })
	}
	before, beforeErr := footprintOf(bed.Master)
	start := time.Now()
	if err == nil {
		err = submitAll(ctx, bed.Client, high, o.Clients)
	}
	if err == nil {
		err = awaitJobs(ctx, bed.Client, 4*o.Machines, func(job *api.JobStatus) bool {
			return job.Kind == "service" && job.Tasks.Running == 1 || job.Kind == "batch" && job.Tasks.Pending == 1
		})
	}
	if err != nil {
		return preemptResult{}, err
	}
	seconds := time.Since(start).Seconds()
	after, afterErr := footprintOf(bed.Master)
	victims, err := countEvictions(ctx, bed.Client)
	return preemptResult{
		preemptOptions: *o, Victims: victims, Seconds: round(seconds, 3), PerSecond: round(float64(o.Machines)/seconds, 0),
		MasterCPUSeconds: round(after.cpuSeconds-before.cpuSeconds, 2),
	}, errors.Join(beforeErr, afterErr, err)
}

func countEvictions(ctx context.Context, client api.MasterClient) (count int, err error) {
	tasks, err := client.ListTasks(ctx, &api.ListTasksRequest{})
	for err == nil {
		var page *api.TaskPage
		page, err = tasks.Recv()
		for _, task := range page.GetTasks() {
			if strings.Contains(task.Name, "/low-") {
				count += int(task.Attempt) - 1
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return count, nil
	}
	return 0, err
}
