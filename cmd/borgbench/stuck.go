//go:build linux

package main

import (
	"context"

	"github.com/spf13/cobra"

	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type stuckOptions struct {
	floodOptions
	stuck int
	rest  rest
}

type stuckResult struct {
	floodOptions
	Without stuckFigures `json:"without"`
	With    stuckFigures `json:"with"`
	// Both are with the stuck tasks, against without.
	ExtraIdleCores float64 `json:"extra_idle_cores"`
	RateRatio      float64 `json:"rate_ratio"`
}

type stuckFigures struct {
	Pending int `json:"tasks_pending"`
	idleness
	placement
}

func stuckCommand(r *rig) *cobra.Command {
	var o stuckOptions
	command := &cobra.Command{
		Use:   "stuck",
		Short: "Measure what tasks that fit nowhere cost",
		Long: `Measure what tasks that fit nowhere cost.

Two cells are measured in turn, and only the second has the stuck tasks. Those are in batch jobs of
100, each of its own shape. Every other job wants more CPU than a machine has, and the rest have a
constraint that none matches. In each cell the master's CPU is averaged over a window while nothing
changes, and then other jobs of the same priority are timed as in "place".`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.stuck < 1 || !o.rest.valid() {
				return exit.Errorf(exit.Usage, "--stuck and --window are more than 0, and --settle is not negative")
			}
			if err := o.check(0); err != nil {
				return err
			}
			return report(command.Context(), r, func(ctx context.Context) (result stuckResult, err error) {
				result.floodOptions = o.floodOptions
				if result.Without, err = o.measure(ctx, r, "without", 0); err == nil {
					result.With, err = o.measure(ctx, r, "with", o.stuck)
				}
				result.ExtraIdleCores = round(result.With.Cores-result.Without.Cores, 3)
				result.RateRatio = round(result.With.PlacedPerSecond/result.Without.PlacedPerSecond, 2)
				return result, err
			})
		},
	}
	flags := command.Flags()
	o.declare(flags, 5000)
	flags.IntVar(&o.stuck, "stuck", 100_000, "how many tasks fit nowhere")
	o.rest.declare(flags)
	r.declareProfile(flags)
	return command
}

func (o *stuckOptions) measure(ctx context.Context, r *rig, part string, stuck int) (stuckFigures, error) {
	specs := specsOf(workload.Small("stuck", stuck).Split())
	for i, spec := range specs {
		if spec.Resources.CpuMillis += int64(i); i%2 == 0 {
			spec.Resources.CpuMillis += workload.MachineMillis
		} else {
			spec.Constraints = []string{`attrs.rack == "` + spec.Name + `"`}
		}
	}
	return inCell(ctx, r, func(ctx context.Context, bed *testbed.Cell) (result stuckFigures, err error) {
		masters, err := prepare(ctx, r, bed, workload.Placing{Masters: 1, Machines: o.Machines})
		if err == nil {
			err = submitAll(ctx, bed.Client, specs, usualClients)
		}
		if err == nil {
			result.idleness, err = masters.idle(ctx, "idle-"+part, o.rest)
		}
		if err == nil {
			result.placement, err = timePlacement(ctx, masters, "place-"+part, o.jobs(), o.Clients)
		}
		if err != nil {
			return result, err
		}
		tasks, err := countTasks(ctx, bed.Client, "")
		result.Pending = tasks.pending
		return result, err
	})
}
