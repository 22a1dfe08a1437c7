//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

const logsAtOnce = 32

type shortOptions struct {
	Machines int `json:"machines"`
	Slots    int `json:"slots_per_machine"`
	Tasks    int `json:"tasks"`
	run      time.Duration
	delay    time.Duration
}

type shortResult struct {
	shortOptions
	DelayMillis float64 `json:"delay_each_way_ms"`
	Isolation   string  `json:"isolation"`
	// TaskMillis is the mean of what the opportunistic tasks measured of themselves.
	TaskMillis       float64 `json:"task_ms"`
	Busy             float64 `json:"busy"`
	PerSecond        float64 `json:"tasks_per_s"`
	BusyWithout      float64 `json:"busy_without"`
	PerSecondWithout float64 `json:"tasks_per_s_without"`
}

func shortCommand(r *rig) *cobra.Command {
	var o shortOptions
	command := &cobra.Command{
		Use:   "short",
		Short: "Measure how busy short tasks keep real machines, with queues and without",
		Long: `Measure how busy short tasks keep real machines, with queues and without.

The master reaches each borglet through a relay that delays every byte in each direction. One job runs
as an ordinary batch job, and then as an opportunistic one. Each task is a bash script that reads the
clock, sleeps, and reads it again. "busy" is the sum of those spans, over the number of slots times the
time from the first task's start to the last one's end. So the start of bash counts as idle.

All the borglets share this machine, and each start costs it several milliseconds of processor time.
With more slots than its cores can start tasks for, the figure is that of the cores.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.Machines < 1 || o.Machines > 64 || o.Slots < 1 || o.Tasks < o.Machines*o.Slots || o.run <= 0 || o.delay < 0 {
				return exit.Errorf(exit.Usage, "--machines is from 1 to 64, --slots and --run are more than 0, --delay is not negative, and there is a task for each slot")
			}
			return repeat(command.Context(), r, o.measure)
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.Machines, "machines", 2, "how many borglets")
	flags.IntVar(&o.Slots, "slots", 2, "how many tasks each has room for")
	flags.IntVar(&o.Tasks, "tasks", 500, "how many tasks the job has")
	flags.DurationVar(&o.run, "run", 50*time.Millisecond, "how long each task sleeps")
	flags.DurationVar(&o.delay, "delay", 20*time.Millisecond, "the time from master to borglet, and again back")
	return command
}

func (o *shortOptions) measure(ctx context.Context, bed *testbed.Cell) (result shortResult, err error) {
	ports, err := testbed.ReservePorts()
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, ports.Release()) }()
	for i := range o.Machines {
		port, err := ports.Take(1)
		if err != nil {
			return result, err
		}
		relay, err := startRelay(ctx, testbed.Loopback(port), o.delay)
		if err == nil {
			_, err = addBorglet(ctx, bed, fmt.Sprint("m", i), "--listen", testbed.Loopback(port), "--advertise", relay, "--cpu", strconv.Itoa(o.Slots), "--ram", fmt.Sprint(o.Slots, "GiB"))
		}
		if err != nil {
			return result, err
		}
	}
	without, err := o.runJob(ctx, bed.Client, "ordinary", false)
	if err != nil {
		return result, err
	}
	with, err := o.runJob(ctx, bed.Client, "queued", true)
	if err != nil {
		return result, err
	}
	slots, tasks := float64(o.Machines*o.Slots), float64(o.Tasks)
	result = shortResult{
		shortOptions: *o, DelayMillis: o.delay.Seconds() * 1000, TaskMillis: round(1000*with.worked/tasks, 1),
		Busy: round(with.worked/with.wall()/slots, 3), PerSecond: round(tasks/with.wall(), 1),
		BusyWithout: round(without.worked/without.wall()/slots, 3), PerSecondWithout: round(tasks/without.wall(), 1),
	}
	result.Isolation, err = isolationOf(ctx, bed.Client)
	return result, err
}

// spans sums up what a job's tasks printed, in seconds.
type spans struct{ first, last, worked float64 }

func (s spans) wall() float64 { return s.last - s.first }

func (o *shortOptions) runJob(ctx context.Context, master api.MasterClient, name string, opportunistic bool) (sum spans, err error) {
	spec := &cell.JobSpec{
		Kind: cell.JobSpec_BATCH, Name: name, Replicas: new(uint32(o.Tasks)), Opportunistic: opportunistic,
		Argv:      []string{"bash", "-c", fmt.Sprintf("began=$EPOCHREALTIME; sleep %f; echo $began $EPOCHREALTIME", o.run.Seconds())},
		Resources: &cell.Resources{CpuMillis: 1000, RamBytes: 64 * cell.MiB},
	}
	if err := reach(ctx, master, spec, hasEnded); err != nil {
		return sum, err
	}
	printed := make([]string, o.Tasks)
	// Each log is a trip through the relay.
	if err := workload.Share(ctx, logsAtOnce, o.Tasks, func(ctx context.Context, _, index int) error {
		output, err := outputOf(ctx, master, cell.TaskName(name, uint32(index)))
		printed[index] = string(output)
		return err
	}); err != nil {
		return sum, err
	}
	for index, text := range printed {
		var began, ended float64
		if _, err := fmt.Sscanln(text, &began, &ended); err != nil {
			return sum, fmt.Errorf("task %d of %s printed %q, and not two times: it needs bash 5", index, name, text)
		}
		if index == 0 || began < sum.first {
			sum.first = began
		}
		sum.last, sum.worked = max(sum.last, ended), sum.worked+ended-began
	}
	return sum, nil
}
