//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type failoverOptions struct {
	Masters  int `json:"masters"`
	Machines int `json:"machines"`
	Jobs     int `json:"jobs"`
	Trials   int `json:"trials"`
}

type failoverResult struct {
	failoverOptions
	Tasks              int    `json:"tasks"`
	ElectionsUnderLoad int    `json:"elections_under_load"`
	Kill               spread `json:"kill_s"`
	HandOver           spread `json:"hand_over_s"`
	// TasksDisturbed counts those that are not running as they were first placed.
	TasksDisturbed int `json:"tasks_disturbed"`
}

type spread struct {
	Best   float64 `json:"best"`
	Median float64 `json:"median"`
	Worst  float64 `json:"worst"`
}

func spreadOf(values []float64, decimals int) spread {
	sorted := slices.Sorted(slices.Values(values))
	median := (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
	return spread{round(sorted[0], decimals), round(median, decimals), round(sorted[len(sorted)-1], decimals)}
}

const (
	tasksPerService = 100
	// settling is the rest between trials, in which a master that has come back takes its share of the machines.
	settling = 2 * time.Second
)

func failoverCommand(r *rig) *cobra.Command {
	var o failoverOptions
	command := &cobra.Command{
		Use:   "failover",
		Short: "Time how long a cell takes no writes when its leader goes",
		Long: `Time how long a cell takes no writes when its leader goes.

Services of 100 tasks are placed on simulated machines as fast as the cell can, and elections
during that are counted. Then in each trial the leader is sent SIGKILL, and in as many more
SIGTERM. The clock starts before the signal, and is read when the leader has exited and a write
that was sent after that is acknowledged. The client tries again as borgcfg does. The master is
started again, and has caught up, before the next trial.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.Masters < 3 || min(o.Machines, o.Jobs, o.Trials) < 1 || o.Jobs*tasksPerService > o.Machines*workload.TasksPerMachine {
				return exit.Errorf(exit.Usage, "--masters is at least 3, the other counts are at least 1, and a machine holds %d tasks", workload.TasksPerMachine)
			}
			return repeat(command.Context(), r, o.measure)
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.Masters, "masters", 3, "how many masters")
	flags.IntVar(&o.Machines, "machines", 1000, "how many machines")
	flags.IntVar(&o.Jobs, "jobs", 1000, "how many services")
	flags.IntVar(&o.Trials, "trials", 20, "how many times to send each signal")
	return command
}

func (o *failoverOptions) measure(ctx context.Context, bed *testbed.Cell) (result failoverResult, err error) {
	result = failoverResult{failoverOptions: *o, Tasks: o.Jobs * tasksPerService}
	masters, err := addMasters(ctx, bed, o.Masters)
	if err == nil {
		err = o.load(ctx, bed)
	}
	if err != nil {
		return result, err
	}
	for _, m := range masters { // The founder began to lead alone, of which it says nothing.
		result.ElectionsUnderLoad += strings.Count(m.Output(), "this master leads")
	}
	outages := map[syscall.Signal][]float64{}
	for trial := range 2 * o.Trials {
		signal := [...]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[trial%2]
		outage, err := depose(ctx, bed, masters, signal, uint32(trial+1))
		if err != nil {
			return result, err
		}
		fmt.Fprintf(os.Stderr, "The leader was %v, and a write was acknowledged after %.3f s.\n", signal, outage.Seconds())
		outages[signal] = append(outages[signal], outage.Seconds())
	}
	result.Kill, result.HandOver = spreadOf(outages[syscall.SIGKILL], 3), spreadOf(outages[syscall.SIGTERM], 3)
	result.TasksDisturbed, err = countDisturbed(ctx, bed, result.Tasks)
	return result, err
}

func (o *failoverOptions) load(ctx context.Context, bed *testbed.Cell) error {
	if err := addMachines(ctx, bed, o.Machines, false); err != nil {
		return err
	}
	specs := []*cell.JobSpec{{Kind: cell.JobSpec_SERVICE, Name: "counter", Replicas: new(uint32), Argv: []string{"/bin/true"}, Constraints: []string{"false"}}}
	specs = append(specs, specsOf(services("job", tasksPerService).Copies(o.Jobs))...)
	if err := submitAll(ctx, bed.Client, specs, 8); err != nil {
		return err
	}
	return persist(ctx, func(string) error {
		return awaitJobs(ctx, bed.Client, o.Jobs, func(job *api.JobStatus) bool { return job.Tasks.Running == tasksPerService })
	})
}

// depose ends the leader, times the next write, and brings the master back.
func depose(ctx context.Context, bed *testbed.Cell, masters []*daemon, signal syscall.Signal, count uint32) (time.Duration, error) {
	var leader *daemon
	for settled := false; !settled; {
		if err := sleep(ctx, settling); err != nil {
			return 0, err
		}
		all, err := describeMasters(ctx, bed)
		if err != nil {
			return 0, err
		}
		leader = nil
		for _, m := range masters {
			if slices.ContainsFunc(all, func(listed *api.MasterStatus) bool { return listed.Leader && listed.Address == m.address }) {
				leader = m
			}
		}
		settled = leader != nil && !slices.ContainsFunc(all, func(listed *api.MasterStatus) bool { return listed.State != "up" })
	}
	start := time.Now()
	leader.Signal(signal)
	leader.ExitCode(ctx)
	if err := persist(ctx, func(id string) error {
		_, err := bed.Client.Scale(ctx, &api.ScaleRequest{RequestId: id, Job: "counter", Replicas: count})
		return err
	}); err != nil {
		return 0, err
	}
	outage := time.Since(start)
	return outage, leader.start(ctx, bed)
}

func countDisturbed(ctx context.Context, bed *testbed.Cell, tasks int) (int, error) {
	stream, err := bed.Client.ListTasks(ctx, &api.ListTasksRequest{States: []string{"running"}})
	running, err := testbed.Collect(stream, err, (*api.TaskPage).GetTasks)
	return tasks - len(slices.DeleteFunc(running, func(task *api.TaskStatus) bool { return task.Attempt != 1 })), err
}
