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

type memoryOptions struct {
	machines, tasks int
	settle          time.Duration
}

type memoryResult struct {
	Machines       int     `json:"machines"`
	Running        int     `json:"tasks_running"`
	LiveMiB        float64 `json:"live_rss_mib"`
	UnconnectedMiB float64 `json:"unconnected_rss_mib"`
	versus
}

func memoryCommand(r *rig) *cobra.Command {
	var o memoryOptions
	command := &cobra.Command{
		Use:   "memory",
		Short: "Measure the master's resident memory, with its connections and without",
		Long: `Measure the master's resident memory, with its connections and without.

Batch jobs of 100 tasks are placed on simulated machines, each polled over a connection of its own.
The first figure is read --settle after all are running. Then the machines are killed, and the master
is killed and started again, since it would take minutes to return what the connections held. The
second is read --settle after that, from a master that has loaded the same cell and is redialling it
in vain, but that did not do the placing. No collection is forced before either, unless by --profile.

Nomad and Kubernetes place all of the same tasks, with no agents and so no connections, and with their
default garbage collection. Their one figure is read --settle later, and is the sum over their daemons.`,
		Args:        cobra.NoArgs,
		Annotations: appliesTo(peers.Nomad, peers.Kubernetes),
		RunE: func(command *cobra.Command, _ []string) error {
			if min(o.machines, o.tasks) < 1 || o.tasks > o.machines*workload.TasksPerMachine || o.settle < 0 {
				return exit.Errorf(exit.Usage, "the counts are at least 1, a machine holds %d tasks, and --settle is not negative", workload.TasksPerMachine)
			}
			work := workload.Placing{Masters: 1, Machines: o.machines, Clients: usualClients, Jobs: workload.Small("job", o.tasks).Split()}
			return report(command.Context(), r, func(ctx context.Context) (memoryResult, error) {
				result, err := inCell(ctx, r, func(ctx context.Context, bed *testbed.Cell) (memoryResult, error) {
					return o.measure(ctx, r, bed, work)
				})
				if err == nil {
					result.versus, err = r.compare(ctx, peers.Work{Place: &work, Weigh: true, Settle: o.settle}, fmt.Sprintf("%d of %[1]d tasks", o.tasks),
						memoryScore("live_rss_mib", result.LiveMiB), memoryScore("unconnected_rss_mib", result.UnconnectedMiB))
				}
				return result, err
			})
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.machines, "machines", 5000, "how many machines")
	flags.IntVar(&o.tasks, "tasks", 10_000, "how many tasks")
	flags.DurationVar(&o.settle, "settle", 10*time.Second, "how long to wait before each reading")
	r.declareProfile(flags)
	return command
}

func memoryScore(name string, ours float64) score {
	return score{name, ours, func(o peers.Outcome) float64 { return round(o.MiB, 0) }, true}
}

func (o *memoryOptions) measure(ctx context.Context, r *rig, bed *testbed.Cell, work workload.Placing) (memoryResult, error) {
	masters, err := prepare(ctx, r, bed, work)
	if err == nil {
		err = establish(ctx, bed, work.Jobs)
	}
	if err != nil {
		return memoryResult{}, err
	}
	live, err := masters.idle(ctx, "live", rest{window: o.settle})
	if err != nil {
		return memoryResult{}, err
	}
	tasks, err := countTasks(ctx, bed.Client, "")
	if err != nil {
		return memoryResult{}, err
	}
	for _, process := range bed.Processes() { // The master is the first, so it learns nothing of the others' end.
		process.Kill()
	}
	if err := masters.restart(ctx); err != nil {
		return memoryResult{}, err
	}
	unconnected, err := masters.idle(ctx, "unconnected", rest{window: o.settle})
	return memoryResult{Machines: o.machines, Running: tasks.running, LiveMiB: live.MiB, UnconnectedMiB: unconnected.MiB}, err
}

// restart kills a cell's only master, and starts it again. The client is a new one, which has no back-off to wait out.
func (o *observer) restart(ctx context.Context) error {
	o.masters[0].Kill()
	err := o.masters[0].start(ctx, o.bed)
	if err == nil {
		err = o.bed.Connect()
	}
	if err == nil {
		err = o.findPorts(ctx)
	}
	return err
}
