package schedulers

import (
	"fmt"

	"borgcell/cell/api"
	"borgcell/state"
)

// explainWait reports whether a job waits for other jobs or for its own tasks, and if so explains that.
func explainWait(c *state.Cell, job *state.Job, explanation *api.Explanation, waiting string) bool {
	switch failure := job.After.GetFailure(); {
	case job.Stopped:
		return false
	case job.Halted != "" && failure == "":
		explanation.Summary = fmt.Sprintf("%s has given up: %s.", job.Name, job.Halted)
		explanation.Remedies = []string{"Run the rest with `borgcfg rerun --failed " + job.Name + "`."}
	case job.Waits() && failure != "":
		explanation.Summary = fmt.Sprintf("%s does not start, since %s.", job.Name, failure)
		if !job.After.Skipped {
			explanation.Remedies = []string{"Mend what it waits for and submit the file again, or rerun the job that failed. Either revives it."}
		}
		if explanation.Pending > 0 {
			explanation.Outlook = blocked
		}
	case job.Waits():
		explanation.Outlook, explanation.Summary = notYet, fmt.Sprintf("%s: it waits for %s.", waiting, someOf(c.Awaited(job)))
	case job.AtMaxParallel() && job.Pending() > 0:
		explanation.Outlook, explanation.Summary = notYet, fmt.Sprintf("%s, until others end: its max_parallel is %d.", waiting, job.Spec.MaxParallel)
		explainPlaced(c, job, explanation)
	default:
		return false
	}
	return true
}

// nextVersionNote says what keeps a service at its version.
func nextVersionNote(c *state.Cell, job *state.Job) string {
	switch {
	case job.After.GetNext() == nil || job.Stopped:
		return ""
	case job.After.Failure != "":
		return fmt.Sprintf(" It stays at version %d, since %s.", job.Version, job.After.Failure)
	}
	return fmt.Sprintf(" Its next version waits for %s.", someOf(c.Awaited(job)))
}
