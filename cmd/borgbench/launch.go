//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cmd/borgbench/internal/peers"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type launchResult struct {
	Tasks     int     `json:"tasks"`
	Isolation string  `json:"isolation"`
	Seconds   float64 `json:"wall_s"`
	PerSecond float64 `json:"tasks_per_s"`
	versus
}

func launchCommand(r *rig) *cobra.Command {
	var tasks int
	command := &cobra.Command{
		Use:   "launch",
		Short: "Time a batch job of /bin/true on one real machine",
		Long: `Time a batch job of /bin/true on one real machine.

The machine offers room for all of the tasks at once, and must be able to give each its cgroups.
The clock starts before the request, and stops when the API shows that all have succeeded.

Nomad has room for 100 at once, since each costs it tens of MiB. Slurm has room for 500, as a job
array, and is asked about every 0.1 s. Each gets up to 500 tasks unless --full-peers is given.`,
		Args:        cobra.NoArgs,
		Annotations: appliesTo(peers.Nomad, peers.Slurm),
		RunE: func(command *cobra.Command, _ []string) error {
			if tasks < 1 {
				return exit.Errorf(exit.Usage, "--tasks is at least 1")
			}
			return report(command.Context(), r, func(ctx context.Context) (launchResult, error) {
				result, err := inCell(ctx, r, func(ctx context.Context, bed *testbed.Cell) (launchResult, error) {
					return measureLaunch(ctx, r, bed, tasks)
				})
				if err == nil {
					share := r.share(tasks, trivialTasks)
					result.versus, err = r.compare(ctx, peers.Work{Launch: share}, fmt.Sprintf("%d of %d tasks", share, tasks), rateScore("tasks_per_s", result.PerSecond))
				}
				return result, err
			})
		},
	}
	command.Flags().IntVar(&tasks, "tasks", trivialTasks, "how many tasks")
	r.declareProfile(command.Flags())
	return command
}

func measureLaunch(ctx context.Context, r *rig, bed *testbed.Cell, tasks int) (launchResult, error) {
	o, isolation, err := prepareMachine(ctx, r, bed, int64(tasks))
	if err != nil {
		return launchResult{}, err
	}
	var seconds float64
	if _, err := o.during(ctx, "launch", func() error {
		start := time.Now()
		err := reach(ctx, bed.Client, specOf(workload.Small("job", tasks)), hasEnded)
		seconds = time.Since(start).Seconds()
		return err
	}); err != nil {
		return launchResult{}, err
	}
	ran, err := countTasks(ctx, bed.Client, "")
	if err == nil && ran.succeeded != tasks {
		err = fmt.Errorf("only %d of %d tasks succeeded", ran.succeeded, tasks)
	}
	return launchResult{Tasks: ran.succeeded, Isolation: isolation, Seconds: round(seconds, 3), PerSecond: round(float64(tasks)/seconds, 1)}, err
}
