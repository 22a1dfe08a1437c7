// Package workload turns public traces into machines and jobs.
package workload

import (
	"fmt"
	"math"
	"time"

	"borgcell/cell"
	"borgcell/constraints"
)

// Trace is a cell and its work.
type Trace struct {
	Machines []*cell.MachineInfo
	// Jobs are in the order of their submission.
	Jobs []Job
	// End is when the trace stops telling, or zero if it follows every job to its end.
	End time.Duration
}

// Endless is the run time of a task that was never seen to end.
const Endless = time.Duration(math.MaxInt64)

// Job is a job, and what the trace knows of it that a scheduler must not.
type Job struct {
	// Spec is valid and has its defaults. Its name is for whoever submits it to replace.
	Spec      *cell.JobSpec
	Submitted time.Duration
	// Runs is how long each task runs, by index, and the longest is first. It is nil in a trace without times.
	Runs []time.Duration
}

// newSpec completes a job that asks for resources and runs nothing in particular.
func newSpec(spec *cell.JobSpec) (*cell.JobSpec, error) {
	// A request of nothing would be given the default.
	spec.Resources.CpuMillis, spec.Resources.RamBytes = max(spec.Resources.CpuMillis, 1), max(spec.Resources.RamBytes, 1)
	spec.Name, spec.Shell = "job", "true"
	if problems := spec.Problems(constraints.Check); len(problems) > 0 {
		return nil, fmt.Errorf("it is no valid job: %s", problems[0])
	}
	return spec.WithDefaults("user"), nil
}

// owners gives a trace's users names that a cell accepts.
type owners map[string]string

func (o owners) name(user string) string {
	if o[user] == "" {
		o[user] = fmt.Sprint("user", len(o))
	}
	return o[user]
}

// scaled multiplies without overflow. Whatever it cuts short is still too large for a cell.
func scaled(number float64, unit int64) int64 {
	return int64(math.Round(min(number*float64(unit), 1<<60)))
}
