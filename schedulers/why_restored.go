package schedulers

import (
	"fmt"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// explainRestore reports whether a job waits because the cell was restored from a backup, and if so explains that.
func explainRestore(c *state.Cell, job *state.Job, explanation *api.Explanation, waiting string) bool {
	conclude := func(outlook, cause string, remedies ...string) {
		explanation.Outlook, explanation.Summary, explanation.Remedies = outlook, waiting+": "+cause+".", remedies
	}
	switch unknown := c.HeldBackBy(job); {
	case c.Paused():
		conclude(notYet, "the cell was restored, and scheduling is paused until every machine has said what it runs or is found unreachable. It waits for "+
			someOf(c.MachinesWith(cell.Machine_AWAITED)))
	case job.AwaitsMachines:
		conclude(blocked, "it is at_most_once, and a copy could be running on a machine that has not answered since the restore: "+
			someOf(c.MachinesWith(cell.Machine_OVERDUE)), "Bring each back, or if it is gone for good, run `borgcfg forget MACHINE`.")
	case unknown != nil && !job.Placeable():
		conclude(blocked, fmt.Sprintf("task %d is at_most_once, and a copy that the backup does not know runs on %s", unknown.Placement.Index, unknown.Placement.Machine),
			"Submit the version that it runs, to adopt it, or have an admin run `borgcfg unknown stop "+unknown.Name()+"`.")
	default:
		return false
	}
	return true
}
