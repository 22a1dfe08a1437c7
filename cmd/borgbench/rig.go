//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

// rig is what all benchmarks share.
type rig struct {
	dir     string
	runs    int
	timeout time.Duration
}

func (r *rig) declare(flags *pflag.FlagSet) {
	flags.StringVar(&r.dir, "dir", "", "keep the cell under this `FOLDER`, on the disk that is to be measured (default the temporary folder)")
	flags.IntVar(&r.runs, "runs", 1, "how many times to measure, each in a new cell")
	flags.DurationVar(&r.timeout, "timeout", 10*time.Minute, "give up on a run after this long")
}

// repeat measures in one new cell after another, and prints each result.
func repeat[Result any](ctx context.Context, r *rig, measure func(context.Context, *testbed.Cell) (Result, error)) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(filepath.Dir(self), "borgmaster")); err != nil {
		return exit.Errorf(exit.Usage, "there is no borgmaster beside this program: run `go build -o bin/ ./cmd/...`, and then bin/borgbench")
	}
	for range r.runs {
		dir, err := os.MkdirTemp(r.dir, "borgbench-")
		if err != nil {
			return err
		}
		bed := &testbed.Cell{Bin: filepath.Dir(self), Dir: dir}
		runCtx, cancel := context.WithTimeout(ctx, r.timeout)
		var result Result
		if err = bed.Found(runCtx, "127.0.0.1:0"); err == nil {
			result, err = measure(runCtx, bed)
		}
		cancel()
		if err = errors.Join(err, bed.Close(), os.RemoveAll(dir)); err == nil {
			err = json.NewEncoder(os.Stdout).Encode(result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addMachines returns once the master is polling that many simulated machines.
func addMachines(ctx context.Context, bed *testbed.Cell, count int, cpu, ram string) error {
	fmt.Fprintf(os.Stderr, "Enrolling %s.\n", cell.Count(count, "simulated machine"))
	token, err := bed.Token(ctx, "machine")
	if err == nil {
		_, err = bed.Start(ctx, "fauxmaster", "machines", "--join", token, "--listen", "127.0.0.1:0", "--count", strconv.Itoa(count), "--cpu", cpu, "--ram", ram)
	}
	return err
}

// addBorglet enrols a real machine.
func addBorglet(ctx context.Context, bed *testbed.Cell, name string, flags ...string) (*testbed.Process, error) {
	token, err := bed.Token(ctx, "machine")
	if err != nil {
		return nil, err
	}
	return bed.Start(ctx, "borglet", append([]string{"serve", "--dir", filepath.Join(bed.Dir, name), "--name", name, "--join", token, "--listen", "127.0.0.1:0"}, flags...)...)
}

// awaitJobs returns once reached holds for that many of the cell's jobs.
func awaitJobs(ctx context.Context, client api.MasterClient, count int, reached func(*api.JobStatus) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch, err := client.WatchJobs(ctx, &api.WatchJobsRequest{})
	for done := map[string]bool{}; err == nil && len(done) < count; {
		var page *api.JobPage
		page, err = watch.Recv()
		for _, job := range page.GetJobs() {
			if reached(job) {
				done[job.Name] = true
			}
		}
	}
	return err
}

// footprint is what a process has used.
type footprint struct{ cpuSeconds, residentMiB float64 }

func footprintOf(process *testbed.Process) (footprint, error) {
	proc, err := procfs.NewProc(process.Pid())
	if err != nil {
		return footprint{}, err
	}
	stat, err := proc.Stat()
	return footprintIn(stat), err
}

func footprintIn(stat procfs.ProcStat) footprint {
	return footprint{stat.CPUTime(), float64(stat.ResidentMemory()) / float64(cell.MiB)}
}

func round(value float64, decimals int) float64 {
	return math.Round(value*math.Pow10(decimals)) / math.Pow10(decimals)
}
