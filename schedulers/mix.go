package schedulers

import (
	"cmp"
	"maps"
	"slices"

	"borgcell/cell"
	"borgcell/state"
)

// mix is what the tasks of one pool ask for: those that run or wait now, as the best guess at those to come.
type mix struct {
	// perUnit is one over the pool's demand for each resource. Free room times it is how much of such a workload the room would take.
	perUnit [cell.GPU]float64
	// scarcest is the one of those that the pool will run out of first.
	scarcest cell.Dimension
	gpus     *gpuMix
}

// mixes keeps the mix of each pool roughly up to date.
type mixes struct {
	byPool map[string]*mix
	// jobs holds the active jobs, and the replicas that each had when last noted.
	jobs map[*state.Job]uint32
	// news counts the tasks and machines that have changed since the last survey, and surveyed all that it saw.
	news, surveyed int
	unknownPool    bool
}

// A survey is out of date once this fraction of what it saw has changed. So it costs each task a constant.
const staleDivisor = 32

func newMixes() mixes { return mixes{jobs: map[*state.Job]uint32{}} }

func (ms *mixes) noteJob(job *state.Job) {
	if !job.Active() {
		ms.news += int(ms.jobs[job])
		delete(ms.jobs, job)
		return
	}
	ms.news += int(max(job.Replicas, ms.jobs[job]) - min(job.Replicas, ms.jobs[job]))
	ms.jobs[job] = job.Replicas
	ms.unknownPool = ms.unknownPool || ms.byPool[job.Spec.Pool] == nil
}

// poolSurvey is the raw material of a mix.
type poolSurvey struct {
	machines          []*state.Machine
	capacity, largest cell.Amount
	// classes are in the order of their first jobs, so that sums come out the same each time.
	classes []*state.Class
	tasks   map[*state.Class]float64
}

func (ms *mixes) refresh(c *state.Cell) {
	if ms.news*staleDivisor <= ms.surveyed && !ms.unknownPool {
		return
	}
	pools := map[string]*poolSurvey{}
	ms.news, ms.surveyed, ms.unknownPool = 0, c.MachineCount(), false
	for _, job := range slices.SortedFunc(maps.Keys(ms.jobs), func(a, b *state.Job) int { return cmp.Compare(a.Id, b.Id) }) {
		pool := pools[job.Spec.Pool]
		if pool == nil {
			pool = &poolSurvey{tasks: map[*state.Class]float64{}}
			pools[job.Spec.Pool] = pool
		}
		if succeeded, failed := job.Finished(); job.Spec.Alloc == "" && job.Replicas > succeeded+failed {
			if pool.tasks[job.Class] == 0 {
				pool.classes = append(pool.classes, job.Class)
			}
			pool.tasks[job.Class] += float64(job.Replicas - succeeded - failed)
		}
		ms.surveyed += 1 + job.Placed.Starting + job.Placed.Running
	}
	for m := range c.Machines() {
		if pool := pools[m.Info.Pool]; pool != nil {
			pool.machines, pool.capacity = append(pool.machines, m), pool.capacity.Plus(m.Capacity)
			for d, capacity := range m.Capacity {
				pool.largest[d] = max(pool.largest[d], capacity)
			}
		}
	}
	ms.byPool = map[string]*mix{}
	for name, pool := range pools {
		ms.byPool[name] = pool.mix()
	}
}

func (pool *poolSurvey) mix() *mix {
	// A class counts for no more than the pool could run of it, so that a deep backlog or an impossible job does not drown the rest.
	pool.classes = slices.DeleteFunc(pool.classes, func(class *state.Class) bool {
		spare := pool.largest.Minus(class.Demand)
		return slices.Min(spare[:]) < 0
	})
	var demand [cell.GPU]float64
	for _, class := range pool.classes {
		pool.tasks[class] = min(pool.tasks[class], 1/class.Demand.DominantShare(pool.capacity))
		for d := range demand {
			demand[d] += pool.tasks[class] * float64(class.Demand[d])
		}
	}
	result := &mix{gpus: newGPUMix(pool)}
	load := func(d cell.Dimension) float64 { return demand[d] / float64(max(pool.capacity[d], 1)) }
	for d := range cell.GPU {
		if demand[d] > 0 {
			result.perUnit[d] = 1 / demand[d]
		}
		if load(d) > load(result.scarcest) {
			result.scarcest = d
		}
	}
	return result
}
