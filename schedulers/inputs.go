package schedulers

import (
	"cmp"
	"maps"
	"slices"

	"borgcell/state"
)

// triedHolders bounds how many of the machines that hold its inputs are tried for a task.
const triedHolders = 16

// nearInputs returns the machine with room that holds most of a task's inputs, or nil. The owner's own wishes come first.
func (r *round) nearInputs(turn *turn, index uint32, avoid []string) *state.Machine {
	job := turn.job
	if len(job.Spec.Inputs) == 0 || len(job.Spec.Prefer)+len(job.Spec.Spread) > 0 {
		return nil
	}
	if turn.sharedInputs == nil {
		turn.sharedInputs = r.sharedInputs(job)
	}
	held := maps.Clone(turn.sharedInputs)
	for _, input := range job.Spec.Inputs {
		if from, err := r.cell.Source(job, input); err == nil && input.SameIndex && from.Output(index) != nil {
			held[from.Output(index).Machine] += from.Output(index).Bytes
		}
	}
	for _, name := range largestFirst(held) {
		if m := r.cell.Machine(name); m != nil && !slices.Contains(avoid, name) && state.Check(job, m, r.now).Cause == state.Fits {
			return m
		}
	}
	return nil
}

// sharedInputs returns the machines that hold most of what all the job's tasks take, and how many bytes.
func (r *round) sharedInputs(job *state.Job) map[string]int64 {
	held := map[string]int64{}
	for _, input := range job.Spec.Inputs {
		if from, err := r.cell.Source(job, input); err == nil && !input.SameIndex {
			for name, bytes := range from.OutputBytesByMachine() {
				held[name] += bytes
			}
		}
	}
	for _, name := range largestFirst(held)[min(len(held), triedHolders):] {
		delete(held, name)
	}
	return held
}

func largestFirst(held map[string]int64) []string {
	return slices.SortedFunc(maps.Keys(held), func(a, b string) int { return cmp.Or(cmp.Compare(held[b], held[a]), cmp.Compare(a, b)) })
}
