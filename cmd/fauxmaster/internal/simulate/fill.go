package simulate

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/workload"
	"borgcell/state"
)

// FillResult is in percent of the cell's GPUs.
type FillResult struct {
	// Allocation is the mean when 130% have been asked for, and AtFull when 100% have.
	Allocation float64 `json:"gpu_allocation"`
	AtFull     float64 `json:"gpu_allocation_at_100"`
	Least      float64 `json:"min"`
	Most       float64 `json:"max"`
	Seeds      int     `json:"seeds"`
}

func (r FillResult) String() string {
	return fmt.Sprintf("%.2f%% of the GPUs were allocated (%.2f%% to %.2f%% over %s), and %.2f%% when 100%% had been asked for.\n",
		r.Allocation, r.Least, r.Most, cell.Count(r.Seeds, "seed"), r.AtFull)
}

// Fill follows the method of Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
func Fill(trace *workload.Trace, policy Policy, seeds int) (FillResult, error) {
	var capacity int64
	for _, m := range trace.Machines {
		capacity += m.Capacity.GpuMillis
	}
	if capacity == 0 {
		return FillResult{}, errors.New("no node has a GPU")
	} else if !slices.ContainsFunc(trace.Jobs, func(job workload.Job) bool { return gpusOf(job) > 0 }) {
		return FillResult{}, errors.New("no pod asks for a GPU")
	}
	runs, err := forSeeds(seeds, func(seed uint64) (FillResult, error) { return fillOnce(trace, policy, seed, capacity) })
	result := FillResult{Least: 100, Seeds: seeds}
	for _, run := range runs {
		result.Allocation += run.Allocation / float64(seeds)
		result.AtFull += run.AtFull / float64(seeds)
		result.Least, result.Most = min(result.Least, run.Allocation), max(result.Most, run.Allocation)
	}
	return result, err
}

func gpusOf(job workload.Job) int64 { return job.Spec.Resources.GpuMillis }

func fillOnce(trace *workload.Trace, policy Policy, seed uint64, capacity int64) (result FillResult, err error) {
	w, err := newWorld(policy, seed, trace.Machines)
	if err != nil {
		return result, err
	}
	var asked, allocated int64
	for _, pod := range inflated(trace.Jobs, capacity*130/100, rand.New(rand.NewPCG(seed, 1))) {
		job, err := w.submit(pod.Spec)
		if err == nil {
			err = w.schedule()
		}
		if err == nil && job.Pending() > 0 {
			err = w.do(func(tx *state.Tx) error { return tx.Stop(job.Name) })
		}
		if err != nil {
			return result, err
		}
		asked, allocated = asked+gpusOf(pod), allocated+job.Used[cell.GPU]
		if result.Allocation = 100 * float64(allocated) / float64(capacity); asked <= capacity {
			result.AtFull = result.Allocation
		}
	}
	return result, nil
}

// inflated returns the pods in a random order, with as many dropped or drawn again as brings their GPUs up to a limit.
func inflated(list []workload.Job, limit int64, random *rand.Rand) []workload.Job {
	pods, total := shuffled(list, random), int64(0)
	for i, pod := range pods {
		if total += gpusOf(pod); total > limit {
			return pods[:i]
		}
	}
	for {
		pod := list[random.IntN(len(list))]
		if total += gpusOf(pod); total > limit {
			return pods
		}
		pods = append(pods, pod)
	}
}

func shuffled[T any](items []T, random *rand.Rand) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}
