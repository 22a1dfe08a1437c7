package schedulers

import (
	"cmp"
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
	// jobs and classes count the tasks that have yet to finish.
	jobs    map[*state.Job]jobDemand
	classes map[*state.Class]classDemand
	// news counts the tasks and machines that have changed since the last survey, which is due again when that passes patience.
	news, patience int
}

type jobDemand struct {
	class *state.Class
	tasks int
}

type classDemand struct {
	tasks int
	// firstJob orders the classes, so that sums come out the same each time.
	firstJob uint64
}

const (
	// A survey is out of date once this fraction of what it saw has changed. So it costs each task a constant.
	staleDivisor = 32
	// A backlog of more than this many tasks for each machine does not put it off further.
	tasksPerMachine = 16
)

func newMixes() mixes {
	return mixes{jobs: map[*state.Job]jobDemand{}, classes: map[*state.Class]classDemand{}}
}

func (ms *mixes) noteJob(job *state.Job) {
	before, now := ms.jobs[job], jobDemand{}
	if succeeded, failed := job.Finished(); job.Active() && job.Spec.Alloc == "" {
		now = jobDemand{job.Class, int(job.Size() - succeeded - failed)}
	}
	if ms.jobs[job] = now; now.class == nil {
		delete(ms.jobs, job)
	}
	if now.class == before.class {
		ms.count(job, now.class, now.tasks-before.tasks)
	} else {
		ms.count(job, before.class, -before.tasks)
		ms.count(job, now.class, now.tasks)
	}
}

func (ms *mixes) count(job *state.Job, class *state.Class, tasks int) {
	if tasks == 0 {
		return
	}
	known := ms.classes[class]
	if ms.classes[class] = (classDemand{known.tasks + tasks, min(cmp.Or(known.firstJob, job.Id), job.Id)}); known.tasks+tasks == 0 {
		delete(ms.classes, class)
	}
	if ms.news += max(tasks, -tasks); ms.byPool[class.Pool] == nil {
		ms.patience = 0
	}
}

// poolSurvey is the raw material of a mix.
type poolSurvey struct {
	// gpuMachines is those that have any.
	gpuMachines       []*state.Machine
	capacity, largest cell.Amount
	classes           []*state.Class
	tasks             map[*state.Class]float64
}

func (ms *mixes) refresh(c *state.Cell) {
	if ms.news <= ms.patience {
		return
	}
	pools, tasks := map[string]*poolSurvey{}, 0
	for class, demand := range ms.classes {
		pool := pools[class.Pool]
		if pool == nil {
			pool = &poolSurvey{tasks: map[*state.Class]float64{}}
			pools[class.Pool] = pool
		}
		pool.classes, pool.tasks[class], tasks = append(pool.classes, class), float64(demand.tasks), tasks+demand.tasks
	}
	ms.news, ms.patience = 0, (c.MachineCount()+len(ms.classes)+min(tasks, tasksPerMachine*c.MachineCount()))/staleDivisor
	for m := range c.Machines() {
		if pool := pools[m.Info.Pool]; pool != nil {
			pool.capacity, pool.largest = pool.capacity.Plus(m.Capacity), pool.largest.Max(m.Capacity)
			if len(m.GPUs) > 0 {
				pool.gpuMachines = append(pool.gpuMachines, m)
			}
		}
	}
	ms.byPool = map[string]*mix{}
	for name, pool := range pools {
		slices.SortFunc(pool.classes, func(a, b *state.Class) int { return cmp.Compare(ms.classes[a].firstJob, ms.classes[b].firstJob) })
		ms.byPool[name] = pool.mix()
	}
}

func (pool *poolSurvey) mix() *mix {
	// A class counts for no more than the pool could run of it, so that a deep backlog or an impossible job does not drown the rest.
	pool.classes = slices.DeleteFunc(pool.classes, func(class *state.Class) bool { return !class.Demand.Within(pool.largest) })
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
