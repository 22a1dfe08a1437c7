package simulate

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"borgcell/cell"
	"borgcell/cmd/fauxmaster/internal/workload"
)

// CompactResult counts machines.
type CompactResult struct {
	// Machines and Bound are medians over the seeds.
	Machines int `json:"machines"`
	Bound    int `json:"bound"`
	Least    int `json:"min"`
	Most     int `json:"max"`
	Original int `json:"original"`
	Tasks    int `json:"tasks"`
	Seeds    int `json:"seeds"`
	// PendingCPU is the share of the requested CPU that stayed pending, in the worst seed. Those few tasks may be the largest, and the bound counts them.
	PendingCPU float64 `json:"pending_cpu"`
}

func (r CompactResult) String() string {
	return fmt.Sprintf("%s fit on %d of the %s (%d to %d over %s). That is %.3f times the bound of %d. Up to %.2f%% of the CPU that they ask for stayed pending.\n",
		cell.Count(r.Tasks, "task"), r.Machines, cell.Count(r.Original, "machine"), r.Least, r.Most, cell.Count(r.Seeds, "seed"),
		float64(r.Machines)/float64(r.Bound), r.Bound, 100*r.PendingCPU)
}

// pendingPerMille is how many tasks in a thousand may stay pending.
const pendingPerMille = 2

// Compact is cell compaction, as in Verma et al., "Large-scale cluster management at Google with Borg", EuroSys 2015.
func Compact(trace *workload.Trace, policy Policy, seeds int) (CompactResult, error) {
	result := CompactResult{Original: len(trace.Machines), Seeds: seeds}
	var demand cell.Amount
	for _, job := range trace.Jobs {
		result.Tasks += int(job.Spec.GetReplicas())
		demand = demand.Plus(job.Spec.Resources.Amount().Times(int64(job.Spec.GetReplicas())))
	}
	if result.Tasks == 0 {
		return result, errors.New("no task was running at time 0")
	}
	runs, err := forSeeds(seeds, func(seed uint64) (run CompactResult, err error) {
		machines := shuffled(trace.Machines, rand.New(rand.NewPCG(seed, 1)))
		run.Bound = covering(machines, demand)
		run.Machines, err = fewest(run.Bound, len(machines), func(count int) (bool, error) {
			pending, cpu, err := pack(machines[:count], trace.Jobs, policy, seed)
			holds := pending*1000 <= result.Tasks*pendingPerMille
			if holds { // The last count that holds is the fewest.
				run.PendingCPU = float64(cpu) / float64(max(demand[cell.CPU], 1))
			}
			return holds, err
		})
		if errors.Is(err, errTooFew) {
			err = fmt.Errorf("more than 0.%d%% of the tasks stay pending even on all %d machines", pendingPerMille, len(machines))
		}
		return run, err
	})
	var counts, bounds []int
	for _, run := range runs {
		counts, bounds = append(counts, run.Machines), append(bounds, run.Bound)
		result.PendingCPU = max(result.PendingCPU, run.PendingCPU)
	}
	result.Machines, result.Bound, result.Least, result.Most = median(counts), median(bounds), slices.Min(counts), slices.Max(counts)
	return result, err
}

// covering returns how many of the first machines have the demand between them, or all if they do not.
func covering(machines []*cell.MachineInfo, demand cell.Amount) int {
	for i, m := range machines {
		if demand = demand.Minus(m.Capacity.Amount()); slices.Max(demand[:]) <= 0 {
			return i + 1
		}
	}
	return len(machines)
}

var errTooFew = errors.New("even the most is not enough")

// fewest returns a count that is enough when one less is not. Each try is costly, so it looks near the guess first.
func fewest(guess, most int, enough func(count int) (bool, error)) (int, error) {
	tooFew, ample := 0, most+1
	for count, step := guess, max(guess/128, 1); ample-tooFew > 1; step *= 2 {
		holds, err := enough(count)
		if err != nil {
			return 0, err
		}
		if holds {
			ample, count = count, count-step
		} else {
			tooFew, count = count, min(count+step, most)
		}
		if step = min(step, most); count <= tooFew || count >= ample {
			count = (tooFew + ample) / 2
		}
	}
	if ample > most {
		return 0, errTooFew
	}
	return ample, nil
}

// pack submits all the jobs to an empty cell before any is placed. It returns the tasks that stay pending, and their CPU.
func pack(machines []*cell.MachineInfo, jobs []workload.Job, policy Policy, seed uint64) (pending int, cpu int64, err error) {
	w, err := newWorld(policy, seed, machines)
	for i := 0; i < len(jobs) && err == nil; i++ {
		_, err = w.submit(jobs[i].Spec)
	}
	if err == nil {
		err = w.schedule()
	}
	for job := range w.Cell.Jobs() {
		pending += int(job.Pending())
		cpu += int64(job.Pending()) * job.Spec.Resources.CpuMillis
	}
	return pending, cpu, err
}

// median rounds up.
func median(values []int) int {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2] + 1) / 2
}
