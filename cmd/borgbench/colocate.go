//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cell/api"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

// usedShare is how much of its reservation the service's work comes to.
const usedShare = 0.2

type colocateOptions struct {
	rounds       int
	window, work time.Duration
}

type colocateResult struct {
	Cores             int        `json:"cores"`
	Isolation         string     `json:"isolation"`
	ReclaimAfter      string     `json:"reclaim_after_shortened_to"`
	ReservedCores     float64    `json:"service_reserved_cores"`
	WorkMillis        float64    `json:"work_ms"`
	RequestsPerSecond float64    `json:"requests_per_s"`
	Client            string     `json:"client"`
	Protected         comparison `json:"protected"`
	Unprotected       comparison `json:"unprotected"`
}

type comparison struct {
	How      string  `json:"how"`
	Alone    figures `json:"alone"`
	Beside   figures `json:"beside"`
	P50Ratio float64 `json:"p50_ratio"`
	P99Ratio float64 `json:"p99_ratio"`
}

type figures struct {
	Requests     int     `json:"requests"`
	MachineBusy  float64 `json:"machine_busy"`
	ServiceCores float64 `json:"service_cores"`
	P50Millis    float64 `json:"p50_ms"`
	P99Millis    float64 `json:"p99_ms"`
	// The part of the latency that is the client's own.
	SentLateP99Millis float64 `json:"sent_late_p99_ms"`
}

func colocateCommand(r *rig) *cobra.Command {
	var o colocateOptions
	command := &cobra.Command{
		Use:   "colocate",
		Short: "Measure what CPU-hungry batch does to a service's latency",
		Long: `Measure what CPU-hungry batch does to a service's latency. It needs root and a quiet machine.

An HTTP service reserves all but 0.1 of the cores, and gets requests at the fixed rate at
which their work is a fifth of that. Latency counts from when a request was due. The batch
job is one hog for each core, and fits only in reclaimed room, for which the borglet waits
` + reclaimAfter + ` in place of its default.

Each round has a window alone and one beside the hogs, in an order that alternates. It then
has the same two without protection: the same programs as plain processes in one cgroup.
The client is this process, scheduled ahead of all of them, as a remote one would not wait.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.rounds < 1 || o.window < 100*time.Millisecond || o.work < 100*time.Microsecond || o.work > o.window/10 {
				return exit.Errorf(exit.Usage, "--rounds is at least 1, --window at least 100ms, and --work from 100us to a tenth of the window")
			}
			if os.Geteuid() != 0 {
				return exit.Errorf(exit.Usage, "only root can run a borglet that ranks tasks, and put the client ahead of them")
			}
			return repeat(command.Context(), r, o.measure)
		},
	}
	flags := command.Flags()
	flags.IntVar(&o.rounds, "rounds", 4, "how many rounds of four windows")
	flags.DurationVar(&o.window, "window", 4*time.Second, "how long each window is")
	flags.DurationVar(&o.work, "work", 2*time.Millisecond, "the CPU time that a request takes on an idle core")
	command.AddCommand(workloadCommands()...)
	return command
}

func (o *colocateOptions) measure(ctx context.Context, bed *testbed.Cell) (result colocateResult, err error) {
	self, err := os.Executable()
	if err != nil {
		return result, err
	}
	urgency, err := greatestUrgency()
	if err != nil {
		return result, err
	}
	ports, err := testbed.ReservePorts()
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, ports.Release()) }()
	port, err := ports.Take(1)
	if err != nil {
		return result, err
	}
	hashes, reserved := hashesIn(o.work), float64(serviceMillis())/1000
	rate := usedShare * reserved / o.work.Seconds()
	protected := trial{load: newLoad(rate), urgency: urgency, window: o.window}
	unprotected := protected
	if protected.neighbours, err = asTasks(ctx, bed, self, hashes); err != nil {
		return result, err
	}
	if unprotected.neighbours, err = asProcesses(ctx, bed, self, hashes, port); err != nil {
		return result, err
	}
	isolation, err := isolationOf(ctx, bed.Client)
	if err != nil {
		return result, err
	}
	for i := range o.rounds {
		fmt.Fprintf(os.Stderr, "Round %d of %d.\n", i+1, o.rounds)
		for _, t := range []*trial{&protected, &unprotected} {
			if err := t.round(ctx, i%2 == 1); err != nil {
				return result, err
			}
		}
	}
	return colocateResult{
		Cores: runtime.NumCPU(), Isolation: isolation, ReclaimAfter: reclaimAfter,
		ReservedCores: reserved, WorkMillis: o.work.Seconds() * 1000, RequestsPerSecond: round(rate, 1),
		Client:      "on this machine, at " + urgency.name,
		Protected:   protected.compare("a production service and a batch job under a borglet"),
		Unprotected: unprotected.compare("the same programs as plain processes in one cgroup"),
	}, nil
}

// isolationOf returns that of the only machine, and refuses one that would never reclaim.
func isolationOf(ctx context.Context, client api.MasterClient) (string, error) {
	machines, err := client.ListMachines(ctx, &api.ListRequest{})
	if err != nil {
		return "", err
	}
	page, err := machines.Recv()
	if err != nil {
		return "", err
	}
	machine := page.Machines[0]
	if machine.Isolation == "none" {
		return "", fmt.Errorf("the borglet cannot isolate tasks here: %q", machine.Notes)
	}
	return machine.Isolation, nil
}
