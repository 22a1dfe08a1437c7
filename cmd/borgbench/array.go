//go:build linux

package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

const (
	// arrayParts is into how many equal shares of the tasks the readings are grouped.
	arrayParts     = 10
	sampleInterval = 250 * time.Millisecond
)

type arrayOptions struct {
	Machines int `json:"machines"`
	Tasks    int `json:"tasks"`
	runFor   time.Duration
}

type arrayResult struct {
	arrayOptions
	AdmitMs   float64 `json:"admit_ms"`
	Succeeded int     `json:"tasks_succeeded"`
	PerSecond float64 `json:"tasks_per_s"`
	BeforeMiB float64 `json:"rss_before_mib"`
	// These are the highest readings while each tenth of the tasks finished, or 0 if there was none.
	ResidentMiB [arrayParts]float64 `json:"rss_mib_by_tenth"`
	StoreMiB    [arrayParts]float64 `json:"etcd_mib_by_tenth"`
}

func arrayCommand(r *rig) *cobra.Command {
	var o arrayOptions
	command := &cobra.Command{
		Use:   "array",
		Short: "Time the admission of one huge batch job, and watch the master while it drains",
		Long: `Time the admission of one huge batch job, and watch the master while it drains.

The clock runs from the call until the job is durable and acknowledged. Its tasks then run on simulated
machines, each for --run-for. The master's resident memory and the size of etcd's file are read four
times a second, and the highest of each is reported for each tenth of the tasks.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if min(o.Machines, o.Tasks) < 1 || o.Machines > maxFleet || o.Tasks > cell.MaxReplicas || o.runFor < time.Millisecond {
				return exit.Errorf(exit.Usage, "--machines is from 1 to %d, --tasks from 1 to %d, and --run-for at least 1ms", maxFleet, cell.MaxReplicas)
			}
			return repeat(command.Context(), r, func(ctx context.Context, bed *testbed.Cell) (arrayResult, error) { return o.measure(ctx, r, bed) })
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.Machines, "machines", 100, "how many machines")
	flags.IntVar(&o.Tasks, "tasks", cell.MaxReplicas, "how many tasks")
	flags.DurationVar(&o.runFor, "run-for", 100*time.Millisecond, "how long each task takes")
	r.declareProfile(flags)
	return command
}

func (o *arrayOptions) measure(ctx context.Context, r *rig, bed *testbed.Cell) (result arrayResult, err error) {
	result.arrayOptions = *o
	masters, err := observeMasters(ctx, r, bed, 1)
	if err == nil {
		err = addMachines(ctx, bed, o.Machines, false, "--run-for", strconv.FormatInt(o.runFor.Milliseconds(), 10)+"ms")
	}
	if err == nil {
		err = masters.awaitPolls(ctx, o.Machines)
	}
	if err != nil {
		return result, err
	}
	before, err := masters.footprint()
	if err != nil {
		return result, err
	}
	result.BeforeMiB = round(before.residentMiB, 0)
	_, err = masters.during(ctx, "array", func() error {
		start := time.Now()
		err := submit(ctx, bed.Client, specOf(workload.Small("array", o.Tasks)))
		result.AdmitMs = round(time.Since(start).Seconds()*1000, 1)
		for err == nil && result.Succeeded < o.Tasks {
			if err = sleep(ctx, sampleInterval); err == nil {
				err = result.sample(ctx, masters)
			}
		}
		result.PerSecond = round(float64(o.Tasks)/time.Since(start).Seconds(), 0)
		return err
	})
	if err != nil {
		err = fmt.Errorf("after %d tasks: %w", result.Succeeded, err)
	}
	return result, err
}

func (result *arrayResult) sample(ctx context.Context, masters *observer) error {
	tasks, err := countTasks(ctx, masters.bed.Client, "array")
	if err != nil {
		return err
	}
	counted, err := masters.scrape(ctx)
	if err != nil {
		return err
	}
	used, err := masters.footprint()
	result.Succeeded = tasks.succeeded
	part := min(tasks.succeeded*arrayParts/result.Tasks, arrayParts-1)
	result.ResidentMiB[part] = max(result.ResidentMiB[part], round(used.residentMiB, 0))
	result.StoreMiB[part] = max(result.StoreMiB[part], round(counted.sum("borg_store_bytes", "")/float64(cell.MiB), 0))
	return err
}
