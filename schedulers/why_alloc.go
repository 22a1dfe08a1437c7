package schedulers

import (
	"cmp"
	"fmt"
	"time"

	"borgcell/allocs"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// explainInAlloc goes by the job's first pending task, since each has only its own alloc to go to.
func explainInAlloc(c *state.Cell, job *state.Job, explanation *api.Explanation, waiting string, now time.Time) {
	index, _ := job.NextPending(0)
	setName, set := allocs.SetName(job.Spec), c.AllocSet(job.Spec)
	conclude := func(outlook, cause, remedy string) {
		explanation.Outlook, explanation.Summary, explanation.Remedies = outlook, waiting+": "+cause+".", []string{remedy + "."}
	}
	if set == nil || set.Replicas == 0 {
		conclude(blocked, "the alloc set "+setName+" has no allocs", "Bring "+setName+" up")
		return
	}
	bound, _ := allocs.Bind(index, set.Replicas)
	name := cell.TaskName(setName, bound)
	switch alloc, refusal := c.CheckAlloc(job, index); refusal.Cause {
	case state.Fits:
		explanation.Outlook, explanation.Summary = notYet, waiting+", and about to be placed."
	case state.NoAlloc:
		conclude(cmp.Or(Explain(c, set, now).Outlook, notYet), "the alloc "+name+" has yet to be placed", "See `borgcfg why "+setName+"`")
	case state.Unreachable:
		conclude(blocked, fmt.Sprintf("the alloc %s is on %s, which is unreachable", name, alloc.Machine), "Bring back "+alloc.Machine+", or `borgcfg forget` it")
	case state.NoRuntime, state.OtherArchitecture:
		conclude(blocked, fmt.Sprintf("%s, which has the alloc %s, cannot run the image", alloc.Machine, name),
			"Give "+setName+" the constraint `machine.runtime != \"\"`, and one on machine.arch if machines differ in that")
	case state.Draining:
		conclude(notYet, fmt.Sprintf("the alloc %s is on %s, which is draining", name, alloc.Machine), "Wait for the alloc to move")
	case state.NoRoom:
		m, d, outlook := c.Machine(alloc.Machine), refusal.Dimension, notYet
		size := c.SpaceOf(alloc).Capacity[d]
		left := size
		for _, p := range m.TasksInside(alloc.Id) {
			spec := c.VersionOf(p).Spec
			if spec.Kind != cell.JobSpec_BATCH && !p.Stopping() {
				left -= spec.Resources.Amount()[d]
			}
			if len(explanation.Behind) < namedJobs {
				explanation.Behind = append(explanation.Behind, fmt.Sprintf("%s has %s of the alloc.", cell.TaskName(spec.JobName(), p.Index), spec.Resources.Amount()))
			}
		}
		if need := job.Class.Demand[d]; need > size {
			outlook = never
		} else if need > left {
			outlook = blocked
		}
		conclude(outlook, fmt.Sprintf("task %d needs %s %s, and its alloc %s has %s of %s free", index, d.Format(job.Class.Demand[d]), d, name,
			d.Format(size-m.Inside(alloc.Id).Amount[d]), d.Format(size)), "Make the allocs of "+setName+" larger or more, or the tasks in them smaller")
	default:
		conclude(blocked, fmt.Sprintf("%s, which has the alloc %s, has no port free for task %d", alloc.Machine, name, index), "Let the cell choose the ports, or widen the borglet's --task-ports")
	}
}
