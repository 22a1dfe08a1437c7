// Package allocs is the arithmetic of alloc sets: room nested in a machine, and which task goes in which alloc.
package allocs

import (
	"fmt"

	"borgcell/cell"
)

// Bind returns the index of the alloc that a task runs in. It needs no search, and
// tasks of different jobs that have the same index meet in the same alloc.
func Bind(task, allocs uint32) (uint32, bool) {
	if allocs == 0 {
		return 0, false
	}
	return task % allocs, true
}

// SetName returns the full name of the alloc set that a job runs in.
func SetName(job *cell.JobSpec) string { return job.Owner + "/" + job.Alloc }

// Space returns the room inside a placed alloc.
func Space(alloc *cell.Placement, size cell.Amount) cell.Space {
	return cell.Space{Capacity: size, GPUs: alloc.Gpus}
}

// Admit refuses a job whose tasks could never run in a set, which is nil if there is none.
func Admit(job, set *cell.JobSpec) error {
	if set.GetKind() != cell.JobSpec_ALLOC_SET {
		return fmt.Errorf("%s runs in the alloc set %s, and there is none of that name: define it with alloc_set()", job.JobName(), SetName(job))
	}
	demand, size := job.Resources.Amount(), set.Resources.Amount()
	if spare := size.Minus(demand); min(spare[cell.CPU], spare[cell.RAM], spare[cell.Disk], spare[cell.GPU]) < 0 {
		return fmt.Errorf("a task of %s asks for %s, and an alloc of %s has only %s", job.JobName(), demand, set.JobName(), size)
	}
	return nil
}

// Contents is the tasks inside one alloc.
type Contents struct {
	cell.Load
	Tasks int
}
