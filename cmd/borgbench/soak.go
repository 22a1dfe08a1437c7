//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

const (
	soakParts       = 6
	readingsPerPart = 20
	soakFleet       = 50
	soakHistory     = "8MiB"
)

type soakOptions struct {
	Remembered int `json:"ended_jobs_before"`
	length     time.Duration
}

type soakResult struct {
	soakOptions
	Minutes float64 `json:"minutes"`
	// Did counts the chores, faults and failures by name.
	Did map[string]int `json:"did"`
	// Highest has each vital's highest reading in each part of the run.
	Highest map[string]*[soakParts]float64 `json:"highest_by_sixth"`
	// BorgletGoroutines is counted once, at the end, since a borglet tells only as it dies.
	BorgletGoroutines map[string]int `json:"borglet_goroutines"`
}

// A soak is a cell under lasting churn. Its first master and first borglet are never restarted, so that what they leak adds up.
type soak struct {
	*observer
	borglets []*daemon
	// beat is the unit in which chores and faults are spaced: a second in a run of an hour.
	beat time.Duration

	mu  sync.Mutex
	did map[string]int
}

func soakCommand(r *rig) *cobra.Command {
	var o soakOptions
	command := &cobra.Command{
		Use:   "soak",
		Short: "Churn a replicated cell for an hour, with faults, and see what grows",
		Long: `Churn a replicated cell for an hour, with faults, and see what grows.

Three masters have two real borglets and 50 simulated machines. borgcfg rolls out, scales, drains,
preempts, runs pipelines and cron, follows logs and asks questions, while batch jobs with new names
stream in. Masters and borglets are killed and paused. One of each is only ever paused, and those two
are measured: the highest reading of each sixth of the run is reported. Readings also go to standard
error as they are taken.

So that what is kept for days reaches its bound within the run, the cell begins with as many ended jobs
as it remembers, its history is limited to ` + soakHistory + `, and finished tasks' folders are kept for a twelfth of
the run. --timeout does not count the run itself.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if o.length < time.Second || o.Remembered < 0 {
				return exit.Errorf(exit.Usage, "--for is at least 1s, and --ended-jobs is not negative")
			}
			r.timeout += o.length
			return repeat(command.Context(), r, func(ctx context.Context, bed *testbed.Cell) (soakResult, error) { return o.measure(ctx, r, bed) })
		},
	}
	command.Flags().DurationVar(&o.length, "for", time.Hour, "how long to run")
	command.Flags().IntVar(&o.Remembered, "ended-jobs", 50_000, "how many ended jobs the cell begins with")
	r.declareProfile(command.Flags())
	return command
}

func (o *soakOptions) measure(ctx context.Context, r *rig, bed *testbed.Cell) (soakResult, error) {
	result := soakResult{soakOptions: *o, Minutes: round(o.length.Minutes(), 1), Highest: map[string]*[soakParts]float64{}}
	s, err := o.start(ctx, r, bed)
	if err != nil {
		return result, err
	}
	churning, stop := context.WithCancelCause(ctx)
	var busy sync.WaitGroup
	for _, each := range chores {
		busy.Go(func() { s.repeat(churning, each) })
	}
	busy.Go(func() { stop(s.causeFaults(ctx, churning.Done())) })
	err = s.watch(churning, o.length, &result)
	stop(nil)
	busy.Wait()
	if cause := context.Cause(churning); !errors.Is(cause, context.Canceled) {
		err = cause
	}
	if err == nil {
		err = s.checkRecovered(ctx)
	}
	if err == nil && r.profiles != "" {
		err = s.saveProfiles(ctx)
	}
	result.Did, result.BorgletGoroutines = s.did, s.borgletGoroutines(ctx)
	return result, err
}

func (o *soakOptions) start(ctx context.Context, r *rig, bed *testbed.Cell) (s *soak, err error) {
	s = &soak{beat: min(o.length/10, time.Second), did: map[string]int{}}
	if s.observer, err = observeMasters(ctx, r, bed, 3); err != nil {
		return nil, err
	}
	for _, m := range s.masters {
		m.Signal(syscall.SIGTERM)
		m.ExitCode(ctx)
		if err := m.start(ctx, bed, "--history-size", soakHistory); err != nil {
			return nil, err
		}
	}
	for _, name := range []string{"steady", "shaky"} {
		process, err := addBorglet(ctx, bed, name, "--pool", realPool, "--cpu", "4", "--ram", "4GiB", "--keep-finished", fmt.Sprint(max(o.length/12, time.Second).Round(time.Second)))
		if err != nil {
			return nil, err
		}
		s.borglets = append(s.borglets, &daemon{Process: process, dir: filepath.Join(bed.Dir, name)})
	}
	return s, errors.Join(addMachines(ctx, bed, soakFleet, false, "--run-for", "2s"), s.endJobs(ctx, o.Remembered), s.standUp(ctx))
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.did[what]++
}

func (s *soak) watch(ctx context.Context, length time.Duration, result *soakResult) error {
	for began := time.Now(); time.Since(began) < length; {
		part := int(time.Since(began) * soakParts / length)
		vitals, err := s.vitals(ctx)
		if err != nil {
			return err
		}
		for name, value := range vitals {
			if result.Highest[name] == nil {
				result.Highest[name] = &[soakParts]float64{}
			}
			result.Highest[name][part] = max(result.Highest[name][part], value)
		}
		line, _ := json.Marshal(vitals) // They are finite.
		fmt.Fprintln(os.Stderr, strconv.Itoa(int(time.Since(began).Seconds()))+"s", string(line))
		if err := sleep(ctx, max(length/soakParts/readingsPerPart, s.beat)); err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) saveProfiles(ctx context.Context) (err error) {
	for _, kind := range []string{"heap", "goroutine"} {
		profile, getErr := s.get(ctx, s.steadyPort(), "/debug/pprof/"+kind+"?gc=1")
		err = errors.Join(err, getErr, s.rig.saveProfile("soak-"+kind, profile))
	}
	return err
}
