//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

type timingsOptions struct {
	floodOptions
	Standing int `json:"standing_tasks"`
	Tries    int `json:"tries"`
	Pairs    int `json:"pairs"`
}

type timingsResult struct {
	timingsOptions
	Millis map[string]spread `json:"ms"`
	// Alone and Asked are placement rates, without and with questions being asked back to back.
	Alone     []float64 `json:"placed_per_s_alone,omitempty"`
	Asked     []float64 `json:"placed_per_s_asked,omitempty"`
	RateRatio float64   `json:"rate_ratio,omitempty"`
	Answered  int       `json:"answered_meanwhile,omitempty"`
}

func timingsCommand(r *rig) *cobra.Command {
	var o timingsOptions
	command := &cobra.Command{
		Use:   "timings",
		Short: "Time every verb, endpoint and page, and placement while questions are asked",
		Long: `Time every verb, endpoint and page, and placement while questions are asked.

The cell has services of 100 tasks on simulated machines, a service that fits nowhere, and one real
borglet. A verb is timed from the start of borgcfg to its exit. Calls, endpoints and pages are timed to
their last byte, on an open connection. Each try is followed by a rest of three times its length, up to
2s, since a master gives questions only a share of its cores.

Then batch jobs are timed as in "place", in pairs of runs: one alone, and one while a client filters all
tasks and another loads the pages, each back to back. Which comes first alternates. The ratio is that of
the medians.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.Standing < workload.TasksPerJob || o.Tries < 1 || o.Pairs < 0 || o.Pairs > 100 {
				return exit.Errorf(exit.Usage, "--standing is at least %d, --tries at least 1, and --pairs from 0 to 100", workload.TasksPerJob)
			}
			if err := o.check(o.Standing + (2*o.Pairs-1)*o.Jobs*o.Tasks); err != nil {
				return err
			}
			return repeat(command.Context(), r, func(ctx context.Context, bed *testbed.Cell) (timingsResult, error) { return o.measure(ctx, r, bed) })
		},
	}
	flags := command.Flags()
	o.declare(flags, 10_000)
	flags.IntVar(&o.Standing, "standing", 1_000_000, "how many tasks are running")
	flags.IntVar(&o.Tries, "tries", 3, "how many times each thing is timed")
	flags.IntVar(&o.Pairs, "pairs", 3, "how many pairs of runs time placement")
	r.declareProfile(flags)
	return command
}

func (o *timingsOptions) measure(ctx context.Context, r *rig, bed *testbed.Cell) (timingsResult, error) {
	result := timingsResult{timingsOptions: *o, Millis: map[string]spread{}}
	masters, err := prepare(ctx, r, bed, workload.Placing{Masters: 1, Machines: o.Machines, Standing: services("standing", o.Standing).Split()})
	if err != nil {
		return result, err
	}
	user, err := newAsker(ctx, masters)
	if err != nil {
		return result, err
	}
	_, err = masters.during(ctx, "questions", func() (err error) {
		for _, p := range user.probes() {
			millis, failure := o.time(ctx, p)
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", p.name, failure))
				continue
			}
			result.Millis[p.name] = spreadOf(millis, 1)
			fmt.Fprintf(os.Stderr, "%9.1f ms  %s\n", result.Millis[p.name].Median, p.name)
		}
		return err
	})
	if err != nil || o.Pairs == 0 {
		return result, err
	}
	return result, o.comparePlacement(ctx, user, &result)
}

func (o *timingsOptions) time(ctx context.Context, p probe) (millis []float64, err error) {
	for try := 0; err == nil && try < o.Tries; try++ {
		start := time.Now()
		err = p.run(ctx, try)
		took := time.Since(start)
		if millis = append(millis, took.Seconds()*1000); err == nil && o.Tries > 1 {
			err = sleep(ctx, min(3*took, 2*time.Second))
		}
	}
	return millis, err
}

func (o *timingsOptions) comparePlacement(ctx context.Context, user *asker, result *timingsResult) error {
	for run := range 2 * o.Pairs {
		asking, stop := context.WithCancel(ctx)
		var askers errgroup.Group
		rates, answered := &result.Alone, [2]int{}
		if run%4 == 1 || run%4 == 2 {
			rates = &result.Asked
			askers.Go(func() error { return keepAsking(asking, &answered[0], user.verb(filterAllTasks)) })
			askers.Go(func() error { return keepAsking(asking, &answered[1], user.pages()...) })
		}
		name := fmt.Sprint("place-", run)
		placed, err := timePlacement(ctx, user.observer, name, workload.Small(name, o.Tasks).Copies(o.Jobs), o.Clients)
		stop()
		if err = errors.Join(err, askers.Wait()); err != nil {
			return err
		}
		*rates, result.Answered = append(*rates, placed.PlacedPerSecond), result.Answered+answered[0]+answered[1]
	}
	result.RateRatio = round(spreadOf(result.Asked, 0).Median/spreadOf(result.Alone, 0).Median, 2)
	return nil
}

func keepAsking(ctx context.Context, answered *int, probes ...probe) error {
	for ; ; *answered++ {
		if err := probes[*answered%len(probes)].run(ctx, 0); ctx.Err() != nil {
			return nil //nolint:nilerr // It was cut off.
		} else if err != nil {
			return err
		}
	}
}
