//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/borgbench/internal/peers"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

// undisturbed is how long nothing is asked of the cell after each submission.
const undisturbed = 50 * time.Millisecond

// peerStarts is about what a peer does in half a minute.
const peerStarts = 20

type latencyResult struct {
	Tasks        int     `json:"tasks"`
	Isolation    string  `json:"isolation"`
	P50Millis    float64 `json:"p50_ms"`
	P99Millis    float64 `json:"p99_ms"`
	RunP50Millis float64 `json:"borgcfg_run_p50_ms"`
	RunP99Millis float64 `json:"borgcfg_run_p99_ms"`
	versus
}

func latencyCommand(r *rig) *cobra.Command {
	var tasks int
	command := &cobra.Command{
		Use:   "latency",
		Short: "Time one task from the API call to its process running",
		Long: `Time one task from the API call to its process running.

Batch jobs of one task go one at a time to an idle cell of one real machine, which must be able to
give them cgroups. The clock starts before the request, on an open connection. The task reads it:
it is a shell that runs date. Then "borgcfg run -- true" is timed as often, from its start to its exit.
Percentiles go by nearest rank, so with under 100 tasks p99 is the worst.

Nomad is called over HTTP, and Slurm through sbatch. Each gets 20 tasks unless --full-peers is given,
with a random pause of up to a second between them.`,
		Args:        cobra.NoArgs,
		Annotations: appliesTo(peers.Nomad, peers.Slurm),
		RunE: func(command *cobra.Command, _ []string) error {
			if tasks < 1 {
				return exit.Errorf(exit.Usage, "--tasks is at least 1")
			}
			return report(command.Context(), r, func(ctx context.Context) (latencyResult, error) {
				result, err := inCell(ctx, r, func(ctx context.Context, bed *testbed.Cell) (latencyResult, error) {
					return measureLatency(ctx, r, bed, tasks)
				})
				if err == nil {
					share := r.share(tasks, peerStarts)
					result.versus, err = r.compare(ctx, peers.Work{Latency: share}, fmt.Sprintf("%d of %d tasks", share, tasks), latencyScore(50, result.P50Millis), latencyScore(99, result.P99Millis))
				}
				return result, err
			})
		},
	}
	command.Flags().IntVar(&tasks, "tasks", 200, "how many tasks")
	r.declareProfile(command.Flags())
	return command
}

func latencyScore(percent, ours float64) score {
	return score{fmt.Sprintf("p%g_ms", percent), ours, func(o peers.Outcome) float64 { return percentileMillis(o.Starts, percent) }, true}
}

// prepareMachine adds a real machine that has room for that many tasks at once, and says how it isolates them.
func prepareMachine(ctx context.Context, r *rig, bed *testbed.Cell, tasks int64) (o *observer, isolation string, err error) {
	if o, err = observeMasters(ctx, r, bed, 1); err == nil {
		_, err = addBorglet(ctx, bed, "m", "--cpu", cell.FormatCPU(tasks*workload.TaskMillis), "--ram", cell.FormatSize(tasks*workload.TaskMiB*cell.MiB))
	}
	if err == nil {
		err = o.awaitPolls(ctx, 1)
	}
	if err == nil {
		isolation, err = isolationOf(ctx, bed.Client)
	}
	return o, isolation, err
}

func measureLatency(ctx context.Context, r *rig, bed *testbed.Cell, tasks int) (latencyResult, error) {
	o, isolation, err := prepareMachine(ctx, r, bed, 10)
	if err != nil {
		return latencyResult{}, err
	}
	starts, runs := make([]time.Duration, tasks), make([]time.Duration, tasks)
	if _, err := o.during(ctx, "latency", func() (err error) {
		for i := 0; err == nil && i < tasks; i++ {
			starts[i], err = timeStart(ctx, bed.Client, fmt.Sprint("job-", i))
		}
		for i := 0; err == nil && i < tasks; i++ {
			runs[i], err = timeRun(ctx, bed)
		}
		return err
	}); err != nil {
		return latencyResult{}, err
	}
	ran, err := countTasks(ctx, bed.Client, "job-")
	return latencyResult{
		Tasks: ran.succeeded, Isolation: isolation, P50Millis: percentileMillis(starts, 50), P99Millis: percentileMillis(starts, 99),
		RunP50Millis: percentileMillis(runs, 50), RunP99Millis: percentileMillis(runs, 99),
	}, err
}

func timeStart(ctx context.Context, master api.MasterClient, name string) (time.Duration, error) {
	job := workload.Small(name, 1)
	job.Argv = []string{"/bin/sh", "-c", workload.StampCommand}
	spec, start := specOf(job), time.Now()
	err := submit(ctx, master, spec)
	if err == nil {
		err = sleep(ctx, undisturbed)
	}
	if err == nil {
		err = awaitJobs(ctx, master, 1, hasEnded, name)
	}
	if err != nil {
		return 0, err
	}
	output, err := outputOf(ctx, master, name)
	if err != nil {
		return 0, err
	}
	stamp, err := workload.ParseStamp(output)
	return stamp.Sub(start), err
}

func outputOf(ctx context.Context, master api.MasterClient, name string) ([]byte, error) {
	log, err := master.Logs(ctx, &api.LogsRequest{Name: name})
	return testbed.Collect(log, err, func(reply *api.LogsReply) []byte { return reply.GetLog().GetData() })
}

func timeRun(ctx context.Context, bed *testbed.Cell) (time.Duration, error) {
	if err := sleep(ctx, undisturbed); err != nil {
		return 0, err
	}
	command := bed.Command("borgcfg", "run", "--", "true")
	command.Env = append(os.Environ(), client.ConfigVariable+"="+bed.AdminFile())
	start := time.Now()
	process, err := bed.Spawn(command)
	if err == nil && process.ExitCode(ctx) != 0 {
		err = fmt.Errorf("borgcfg run failed: %s", process.Output())
	}
	return time.Since(start), err
}
