package state

import (
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// collectedFor is how long after their upload outputs can be counted on. Masters keep a file that no record names for an hour.
const collectedFor = 45 * time.Minute

// outputs is what a job's tasks have left behind.
type outputs struct {
	byIndex map[uint32]*cell.Output
	// byMachine sums the sizes of those that were made on each, and bytes those of all.
	byMachine map[string]int64
	bytes     int64
}

func outputRecord(o *cell.Output) *Record { return &Record{Kind: &Record_Output{o}} }

func (c *Cell) setOutput(output *cell.Output, keep bool) *cell.Output {
	job := c.jobs[output.JobId]
	all := &job.outputs
	count := func(o *cell.Output, sign int64) {
		all.bytes += sign * o.Bytes
		owned := c.outputBytes[job.Spec.Owner] + sign*o.Bytes
		swap(&c.outputBytes, job.Spec.Owner, owned, owned != 0)
		sum := all.byMachine[o.Machine] + sign*o.Bytes
		swap(&all.byMachine, o.Machine, sum, sum != 0)
	}
	old := swap(&all.byIndex, output.Index, output, keep)
	if old != nil {
		count(old, -1)
	}
	if keep {
		count(output, 1)
	}
	return old
}

// Output returns nil unless the task has succeeded, and its job declares outputs.
func (j *Job) Output(index uint32) *cell.Output { return j.outputs.byIndex[index] }

// Outputs yields them in no particular order.
func (j *Job) Outputs() iter.Seq[*cell.Output] { return maps.Values(j.outputs.byIndex) }

// OutputBytes returns the size of all their archives.
func (j *Job) OutputBytes() int64 { return j.outputs.bytes }

// OutputBytesByMachine yields how much of them was made on each machine, by name.
func (j *Job) OutputBytesByMachine() iter.Seq2[string, int64] { return maps.All(j.outputs.byMachine) }

// RoomForOutputs refuses those of one more task, of that size, if they would go over a limit.
func (c *Cell) RoomForOutputs(job *Job, bytes int64) error {
	switch owner := job.Spec.Owner; {
	case bytes > cell.MaxTaskOutputsSize || job.outputs.bytes+bytes > cell.MaxJobOutputsSize:
		return status.Errorf(codes.InvalidArgument, "they would be over the limit of %s for a task, or %s for a job", cell.FormatSize(cell.MaxTaskOutputsSize), cell.FormatSize(cell.MaxJobOutputsSize))
	case c.outputBytes[owner]+bytes > cell.MaxOwnerOutputsSize:
		return status.Errorf(codes.InvalidArgument, "they would be over the limit of %s for all the jobs of %s: make room with `borgcfg down --forget` on jobs that have ended", cell.FormatSize(cell.MaxOwnerOutputsSize), owner)
	}
	return nil
}

// OutputsAwaited reports whether a job waits to take them as input.
func (c *Cell) OutputsAwaited(job *Job) bool {
	for waiter := range c.waiters[job.Name] {
		if slices.ContainsFunc(waiter.After.Bindings, func(b *cell.Binding) bool { return b.Input && b.JobId == job.Id }) {
			return true
		}
	}
	return false
}

// Source returns the job whose outputs are one of another's inputs, unless the run that it is bound to is gone.
func (c *Cell) Source(job *Job, input *cell.Input) (*Job, error) {
	name := job.Spec.Owner + "/" + input.Job
	for _, binding := range job.After.GetBindings() {
		if from := c.jobs[binding.JobId]; binding.Job == name && from != nil && from.Version == binding.Version {
			return from, nil
		}
	}
	return nil, status.Errorf(codes.NotFound, "the outputs of %s that %s was to take are gone, since that has run anew or is no longer remembered: rerun %[2]s", name, job.Name)
}

// vouchForOutputs lets a task succeed only if the masters have its outputs.
func (tx *Tx) vouchForOutputs(p *cell.Placement, progress *cell.Progress) *cell.Progress {
	if !progress.Exit.Succeeded() || len(tx.VersionOf(p).Spec.Outputs) == 0 {
		return progress
	}
	cause, reason := cell.Exit_NO_OUTPUTS, "it exited with status 0, but its machine collected no outputs"
	switch collected := progress.Exit.Outputs; {
	case cell.CheckDigest(collected.GetDigest()) != nil || collected.Bytes <= 0 || collected.Bytes > cell.MaxTaskOutputsSize:
	case collected.Incarnation != tx.meta.Incarnation:
		cause, reason = cell.Exit_LOST, "its outputs were collected before the cell was restored"
	case tx.now-collected.StoredMs > collectedFor.Milliseconds():
		cause, reason = cell.Exit_LOST, "its success was reported too long after its outputs were collected"
	default:
		return progress
	}
	progress = proto.CloneOf(progress)
	progress.Exit.Cause, progress.Exit.Reason = cause, reason
	return progress
}

func (tx *Tx) succeed(job *Job, ended *cell.Placement) {
	tx.updateResults(job, ended.Index, func(r *cell.Results) { r.Succeeded = cell.Ranges(r.Succeeded).With(ended.Index) })
	if mean := meanRunAfter(job.RunMs, ended); mean != job.RunMs {
		tx.updateJob(job, func(record *cell.Job) { record.RunMs = mean })
	}
	if collected := ended.Progress.Exit.Outputs; len(job.Spec.Outputs) > 0 {
		tx.put(outputRecord(&cell.Output{JobId: job.Id, Index: ended.Index, Digest: collected.Digest, Bytes: collected.Bytes, Machine: ended.Machine}))
	}
}

func (tx *Tx) dropOutputs(job *Job) {
	for _, output := range sortedValues(job.outputs.byIndex) {
		tx.remove(outputRecord(output))
	}
}
