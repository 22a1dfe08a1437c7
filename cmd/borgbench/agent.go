//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

type agentResult struct {
	Isolation        string  `json:"isolation"`
	MiBPerTask       float64 `json:"mib_per_task_at_100"`
	PercentOfCore    float64 `json:"percent_of_a_core_at_1000"`
	TrivialPerSecond float64 `json:"trivial_tasks_per_s"`
}

const (
	// The sleepers are measured once they have started to lend.
	agentSettling = 10 * time.Second
	agentWatching = 20 * time.Second
	trivialTasks  = 500
)

func agentCommand(r *rig) *cobra.Command {
	return &cobra.Command{
		Use:   "agent",
		Short: "Measure what tasks cost a real borglet and its keeper",
		Long: `Measure what tasks cost a real borglet and its keeper.

The figures are the growth of their resident memory with 100 sleeping services, their CPU over
20 seconds with 900 of those and 100 sleeping batch tasks, and then the rate at which a job of 500
/bin/true goes from submitted to done. The borglet runs with --reclaim-after 2s, so that it is lending.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return repeat(command.Context(), r, measureAgent) },
	}
}

// agentRun stops doing anything at its first error.
type agentRun struct {
	ctx     context.Context
	bed     *testbed.Cell
	borglet *testbed.Process
	err     error
}

func measureAgent(ctx context.Context, bed *testbed.Cell) (result agentResult, err error) {
	run := &agentRun{ctx: ctx, bed: bed}
	if run.borglet, err = addBorglet(ctx, bed, "m", "--cpu", "200", "--ram", "64GiB", "--reclaim-after", "2s"); err != nil {
		return result, err
	}
	empty := run.after(time.Second)
	run.job(cell.JobSpec_SERVICE, "hundred", 100, "sleep", "1d")
	result.MiBPerTask = round((run.after(agentSettling).residentMiB-empty.residentMiB)/100, 3)

	run.job(cell.JobSpec_SERVICE, "more", 800, "sleep", "1d")
	run.job(cell.JobSpec_BATCH, "borrowers", 100, "sleep", "1d")
	settled := run.after(agentSettling)
	result.PercentOfCore = round(100*(run.after(agentWatching).cpuSeconds-settled.cpuSeconds)/agentWatching.Seconds(), 2)

	start := time.Now()
	run.job(cell.JobSpec_BATCH, "trivial", trivialTasks, "/bin/true")
	result.TrivialPerSecond = round(trivialTasks/time.Since(start).Seconds(), 0)
	result.Isolation, err = isolationOf(ctx, bed.Client)
	return result, errors.Join(run.err, err)
}

// job returns once its tasks are all asleep, or have all succeeded.
func (r *agentRun) job(kind cell.JobSpec_Kind, name string, replicas uint32, argv ...string) {
	if r.err == nil {
		r.err = submitAll(r.ctx, r.bed.Client, []*cell.JobSpec{{Kind: kind, Name: name, Replicas: &replicas, Argv: argv, Resources: &cell.Resources{RamBytes: 16 * cell.MiB}}}, 1)
	}
	if r.err == nil {
		r.err = awaitJobs(r.ctx, r.bed.Client, 1, func(job *api.JobStatus) bool {
			return job.Name == "admin/"+name && (job.Tasks.Succeeded == replicas || argv[0] == "sleep" && job.Tasks.Running == replicas)
		})
	}
}

// after waits, and returns what the borglet and its keeper have used together.
func (r *agentRun) after(pause time.Duration) (sum footprint) {
	if r.err != nil {
		return sum
	}
	select {
	case <-time.After(pause):
	case <-r.ctx.Done():
	}
	var processes procfs.Procs
	processes, r.err = procfs.AllProcs()
	found := 0
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && (stat.PID == r.borglet.Pid() || stat.PPID == r.borglet.Pid()) {
			used := footprintIn(stat)
			sum, found = footprint{sum.cpuSeconds + used.cpuSeconds, sum.residentMiB + used.residentMiB}, found+1
		}
	}
	if r.err == nil && found != 2 {
		r.err = fmt.Errorf("expected a borglet and its keeper, and found %d processes", found)
	}
	return sum
}
