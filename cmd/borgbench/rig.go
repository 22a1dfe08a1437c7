//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cmd/borgbench/internal/workload"
	"borgcell/cmd/internal/exit"
	"borgcell/cmd/internal/testbed"
)

// rig is what all benchmarks share.
type rig struct {
	rivals
	dir      string
	runs     int
	timeout  time.Duration
	profiles string
	// run counts from 1.
	run int
}

func (r *rig) declare(flags *pflag.FlagSet) {
	flags.StringVar(&r.dir, "dir", "", "keep the cell under this `FOLDER`, on the disk that is to be measured (default the temporary folder)")
	flags.IntVar(&r.runs, "runs", 1, "how many times to measure, each in a new cell")
	flags.DurationVar(&r.timeout, "timeout", 10*time.Minute, "give up on a cell or a peer after this long")
	r.rivals.declare(flags)
}

func (r *rig) check(command *cobra.Command, _ []string) error {
	if r.runs < 1 || r.timeout <= 0 {
		return errors.New("--runs and --timeout are more than 0")
	}
	return r.find(command)
}

// declareProfile is for the benchmarks that have an observer.
func (r *rig) declareProfile(flags *pflag.FlagSet) {
	flags.StringVar(&r.profiles, "profile", "", "save the leading master's CPU and heap profiles of each timed part in this `FOLDER`")
}

// repeat measures in one new cell after another, and prints each result.
func repeat[Result any](ctx context.Context, r *rig, measure func(context.Context, *testbed.Cell) (Result, error)) error {
	return report(ctx, r, func(ctx context.Context) (Result, error) { return inCell(ctx, r, measure) })
}

// report prints the result of each run.
func report[Result any](ctx context.Context, r *rig, measure func(context.Context) (Result, error)) error {
	for r.run = 1; r.run <= r.runs; r.run++ {
		result, err := measure(ctx)
		if err == nil {
			err = json.NewEncoder(os.Stdout).Encode(result)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inCell measures in a new cell, of which it leaves nothing.
func inCell[Result any](ctx context.Context, r *rig, measure func(context.Context, *testbed.Cell) (Result, error)) (result Result, err error) {
	self, err := os.Executable()
	if err != nil {
		return result, err
	}
	if _, err := os.Stat(filepath.Join(filepath.Dir(self), "borgmaster")); err != nil {
		return result, exit.Errorf(exit.Usage, "there is no borgmaster beside this program: run `go build -o bin/ ./cmd/...`, and then bin/borgbench")
	}
	dir, err := os.MkdirTemp(r.dir, "borgbench-")
	if err != nil {
		return result, err
	}
	bed := &testbed.Cell{Bin: filepath.Dir(self), Dir: dir}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	if err = bed.Found(ctx, "127.0.0.1:0"); err == nil {
		result, err = measure(ctx, bed)
	}
	if cancel(); err != nil && exit.Code(err) != exit.Interrupted {
		showLogs(bed)
	}
	return result, errors.Join(err, bed.Close(), os.RemoveAll(dir))
}

// showLogs prints the end of what each of a cell's masters and borglets has said.
func showLogs(bed *testbed.Cell) {
	const lines = 10
	for _, process := range bed.Processes() {
		if name := process.String(); strings.HasPrefix(name, "borgmaster") || strings.HasPrefix(name, "borglet") {
			log := slices.Collect(strings.Lines(process.Output()))
			fmt.Fprintf(os.Stderr, "The log of %s ends:\n%s", name, strings.Join(log[max(0, len(log)-lines):], ""))
		}
	}
}

// maxFleet keeps each fauxmaster well within the usual limits on open files and on ports.
const maxFleet = 5000

// addMachines enrols that many simulated machines.
func addMachines(ctx context.Context, bed *testbed.Cell, count int, racked bool, flags ...string) error {
	fmt.Fprintf(os.Stderr, "Enrolling %s.\n", cell.Count(count, "simulated machine"))
	fleets := (count + maxFleet - 1) / maxFleet
	if racked { // One fleet's machines are all alike.
		fleets = workload.Racks
	}
	token, err := bed.Token(ctx, "machine")
	for fleet := 0; err == nil && fleet < fleets; fleet++ {
		args := []string{
			"machines", "--join", token, "--listen", "127.0.0.1:0", "--prefix", fmt.Sprint("faux-", fleet), "--count", strconv.Itoa((count - fleet + fleets - 1) / fleets),
			"--cpu", cell.FormatCPU(workload.MachineMillis), "--ram", cell.FormatSize(workload.MachineMiB * cell.MiB),
		}
		if racked {
			args = append(args, "--attr", "rack="+workload.Rack(fleet))
		}
		_, err = bed.Start(ctx, "fauxmaster", append(args, flags...)...)
	}
	return err
}

// addBorglet enrols a real machine.
func addBorglet(ctx context.Context, bed *testbed.Cell, name string, flags ...string) (*testbed.Process, error) {
	var token string
	err := persist(ctx, func(string) (err error) {
		token, err = bed.Token(ctx, "machine")
		return err
	})
	if err != nil {
		return nil, err
	}
	return bed.Start(ctx, "borglet", append([]string{"serve", "--dir", filepath.Join(bed.Dir, name), "--name", name, "--join", token, "--listen", "127.0.0.1:0"}, flags...)...)
}

// awaitJobs returns once reached holds for that many of the named jobs, or of all the cell's.
func awaitJobs(ctx context.Context, client api.MasterClient, count int, reached func(*api.JobStatus) bool, names ...string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch, err := client.WatchJobs(ctx, &api.WatchJobsRequest{Jobs: names})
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

// pollUntil is for waits that are not timed.
func pollUntil(ctx context.Context, reached func() (bool, error)) error {
	for {
		if done, err := reached(); done || err != nil {
			return err
		}
		if err := sleep(ctx, retryPause); err != nil {
			return err
		}
	}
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

// borgcfg runs a verb as the admin, in the cell's folder, and drops its output.
func borgcfg(ctx context.Context, bed *testbed.Cell, args ...string) error {
	command := exec.CommandContext(ctx, filepath.Join(bed.Bin, "borgcfg"), args...)
	command.Env, command.Dir = append(os.Environ(), client.ConfigVariable+"="+bed.AdminFile()), bed.Dir
	var said strings.Builder
	command.Stderr = &said
	if err := command.Run(); err != nil {
		return fmt.Errorf("borgcfg %s: %w: %s", strings.Join(args, " "), err, said.String())
	}
	return nil
}
