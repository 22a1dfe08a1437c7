//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"borgcell/cell/api"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type burstOptions struct {
	floodOptions
	every time.Duration
}

type burstResult struct {
	floodOptions
	BatchPerSecond float64 `json:"batch_placed_per_s"`
	Services       int     `json:"services"`
	P50Millis      float64 `json:"p50_ms"`
	P99Millis      float64 `json:"p99_ms"`
	WorstMillis    float64 `json:"worst_ms"`
	cost
}

func burstCommand(r *rig) *cobra.Command {
	var o burstOptions
	command := &cobra.Command{
		Use:   "burst",
		Short: "Time services that are submitted during a burst of batch work",
		Long: `Time services that are submitted during a burst of batch work.

The burst is the work of "place". From its first request until its last task is placed, another client
submits services of one task at a steady rate, whether or not the earlier ones have been placed. Each
is timed from when it was due to be sent until the API shows it placed. Percentiles go by nearest
rank, so with under 100 services p99 is the worst.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.every < time.Millisecond {
				return exit.Errorf(exit.Usage, "--every is at least 1ms")
			}
			if err := o.check(o.Jobs * o.Tasks); err != nil { // As much again is left for the services.
				return err
			}
			return repeat(command.Context(), r, func(ctx context.Context, bed *testbed.Cell) (burstResult, error) { return o.measure(ctx, r, bed) })
		},
	}
	o.declare(command.Flags(), 5000)
	command.Flags().DurationVar(&o.every, "every", 10*time.Millisecond, "the time between services")
	r.declareProfile(command.Flags())
	return command
}

func (o *burstOptions) measure(ctx context.Context, r *rig, bed *testbed.Cell) (burstResult, error) {
	masters, err := prepare(ctx, r, bed, workload.Placing{Masters: 1, Machines: o.Machines})
	if err != nil {
		return burstResult{}, err
	}
	batch, err := newFlood(ctx, bed, o.jobs(), o.Clients)
	if err != nil {
		return burstResult{}, err
	}
	submitter, err := connect(ctx, bed)
	if err != nil {
		return burstResult{}, err
	}
	var took time.Duration
	var waits []time.Duration
	spent, err := masters.during(ctx, "burst", func() error {
		group, ctx := errgroup.WithContext(ctx)
		over := make(chan struct{})
		group.Go(func() (err error) {
			defer close(over)
			took, err = batch.place(ctx)
			return err
		})
		group.Go(func() (err error) {
			waits, err = o.timeServices(ctx, submitter, over)
			return err
		})
		return group.Wait()
	})
	if err != nil {
		return burstResult{}, err
	}
	return burstResult{
		floodOptions: o.floodOptions, BatchPerSecond: round(float64(o.Jobs*o.Tasks)/took.Seconds(), 0), Services: len(waits),
		P50Millis: percentileMillis(waits, 50), P99Millis: percentileMillis(waits, 99), WorstMillis: percentileMillis(waits, 100), cost: spent,
	}, nil
}

// timeServices submits at least one, and goes on until the burst is over.
func (o *burstOptions) timeServices(ctx context.Context, master api.MasterClient, over <-chan struct{}) (waits []time.Duration, err error) {
	group, ctx := errgroup.WithContext(ctx)
	var timed []*time.Duration
	for due, going := time.Now(), true; going; due = due.Add(o.every) {
		wait, spec := new(time.Duration), specOf(services(fmt.Sprint("service-", len(timed)), 1))
		timed = append(timed, wait)
		group.Go(func() error {
			err := reach(ctx, master, spec, isPlaced)
			*wait = time.Since(due)
			return err
		})
		select {
		case <-time.After(time.Until(due.Add(o.every))):
		case <-over:
			going = false
		}
	}
	err = group.Wait()
	for _, wait := range timed {
		waits = append(waits, *wait)
	}
	return waits, err
}
