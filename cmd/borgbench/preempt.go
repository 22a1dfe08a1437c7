//go:build linux

package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cmd/borgbench/internal/peers"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type preemptOptions struct {
	Machines int `json:"machines"`
	Clients  int `json:"clients"`
}

type preemptResult struct {
	preemptOptions
	Victims   int     `json:"victims"`
	Seconds   float64 `json:"wall_s"`
	PerSecond float64 `json:"preemptors_per_s"`
	cost
	versus
}

func preemptCommand(r *rig) *cobra.Command {
	var o preemptOptions
	command := &cobra.Command{
		Use:   "preempt",
		Short: "Time production jobs that each have to evict three batch tasks",
		Long: `Time production jobs that each have to evict three batch tasks.

Each simulated machine has 32 cores, and is filled by four batch jobs of 7.9. Then come as many
production jobs of 23 cores as there are machines, each a request of its own. The clock stops
when the API shows all of those running, and every victim stopped and pending again.

On Kubernetes the jobs are bare pods with no grace period, and the clock stops when the last is
bound. It gets up to 500 of them unless --full-peers is given.`,
		Args:        cobra.NoArgs,
		Annotations: appliesTo(peers.Kubernetes),
		RunE: func(command *cobra.Command, _ []string) error {
			if min(o.Machines, o.Clients) < 1 {
				return exit.Errorf(exit.Usage, "the counts are at least 1")
			}
			return report(command.Context(), r, func(ctx context.Context) (preemptResult, error) { return o.measure(ctx, r) })
		},
	}
	command.Flags().IntVar(&o.Machines, "machines", 500, "how many machines")
	command.Flags().IntVar(&o.Clients, "clients", 32, "how many requests are in flight at once")
	r.declareProfile(command.Flags())
	return command
}

// peerPreemptors is about what a peer does in half a minute.
const peerPreemptors = 500

func (o *preemptOptions) measure(ctx context.Context, r *rig) (preemptResult, error) {
	low, high := workload.Small("low", 1), services("high", 1)
	low.Millis, high.Millis = 7900, 23_000
	work := workload.Placing{Masters: 1, Machines: o.Machines, Clients: o.Clients, Standing: low.Copies(4 * o.Machines), Jobs: high.Copies(o.Machines)}
	result, err := inCell(ctx, r, func(ctx context.Context, bed *testbed.Cell) (preemptResult, error) {
		return o.timeEvictions(ctx, r, bed, work)
	})
	if err == nil {
		share, size := r.shareOfJobs(work, peerPreemptors)
		result.versus, err = r.compare(ctx, peers.Work{Place: share}, size, rateScore("preemptors_per_s", result.PerSecond))
	}
	return result, err
}

func (o *preemptOptions) timeEvictions(ctx context.Context, r *rig, bed *testbed.Cell, work workload.Placing) (preemptResult, error) {
	masters, err := prepare(ctx, r, bed, work)
	if err != nil {
		return preemptResult{}, err
	}
	var seconds float64
	spent, err := masters.during(ctx, "preempt", func() error {
		start := time.Now()
		err := submitAll(ctx, bed.Client, specsOf(work.Jobs), o.Clients)
		if err == nil {
			err = awaitJobs(ctx, bed.Client, 4*o.Machines, func(job *api.JobStatus) bool {
				return job.Kind == "service" && job.Tasks.Running == 1 || job.Kind == "batch" && job.Tasks.Pending == 1
			})
		}
		seconds = time.Since(start).Seconds()
		return err
	})
	if err != nil {
		return preemptResult{}, err
	}
	victims, err := countEvictions(ctx, bed.Client)
	return preemptResult{preemptOptions: *o, Victims: victims, Seconds: round(seconds, 3), PerSecond: round(float64(o.Machines)/seconds, 1), cost: spent}, err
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
