//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type scaleOptions struct {
	floodOptions
	Standing int `json:"standing_tasks"`
	rest     rest
}

type scaleResult struct {
	scaleOptions
	idleness
	RestartSeconds float64 `json:"restart_s"`
	placement
}

func scaleCommand(r *rig) *cobra.Command {
	var o scaleOptions
	command := &cobra.Command{
		Use:   "scale",
		Short: "Measure a large cell: memory, idle CPU, restart and placement",
		Long: `Measure a large cell: memory, idle CPU, restart and placement.

Services of 100 tasks are started on simulated machines, which are polled throughout. Once all are
running and the cell has settled, the master's CPU is averaged over a window, and its resident memory
is read. Then it is sent SIGKILL and started again, and the clock runs from the signal until a write
is acknowledged. Once the machines answer and the cell has settled again, batch jobs are timed as in
"place". The master needs one open file for each machine.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.Standing < 1 || !o.rest.valid() {
				return exit.Errorf(exit.Usage, "--standing and --window are more than 0, and --settle is not negative")
			}
			if err := o.check(o.Standing); err != nil {
				return err
			}
			return repeat(command.Context(), r, func(ctx context.Context, bed *testbed.Cell) (scaleResult, error) { return o.measure(ctx, r, bed) })
		},
	}
	flags := command.Flags()
	o.declare(flags, 10_000)
	flags.IntVar(&o.Standing, "standing", 1_000_000, "how many tasks are running beforehand")
	o.rest.declare(flags)
	r.declareProfile(flags)
	return command
}

func (o *scaleOptions) measure(ctx context.Context, r *rig, bed *testbed.Cell) (result scaleResult, err error) {
	result.scaleOptions = *o
	masters, err := prepare(ctx, r, bed, workload.Placing{Masters: 1, Machines: o.Machines, Standing: services("standing", o.Standing).Split()})
	if err == nil {
		result.idleness, err = masters.idle(ctx, "idle", o.rest)
	}
	if err != nil {
		return result, err
	}
	fmt.Fprintf(os.Stderr, "Idle, the master takes %g cores and %g MiB. Restarting it.\n", result.Cores, result.MiB)
	start := time.Now()
	if err = masters.restart(ctx); err == nil {
		err = submit(ctx, bed.Client, specOf(services("first-write", 0)))
	}
	result.RestartSeconds = round(time.Since(start).Seconds(), 3)
	if err == nil {
		err = masters.awaitPolls(ctx, o.Machines)
	}
	if err == nil {
		err = sleep(ctx, o.rest.settle)
	}
	if err == nil {
		result.placement, err = timePlacement(ctx, masters, "place", o.jobs(), o.Clients)
	}
	return result, err
}
