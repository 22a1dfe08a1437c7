package schedulers

import (
	"fmt"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// explainEveryMachine accounts for the machines that lack a task.
func explainEveryMachine(c *state.Cell, job *state.Job, explanation *api.Explanation, now time.Time) {
	s := &survey{cell: c, job: job, now: now, first: map[state.Refusal]*tally{}}
	var having, waiting uint32
	for m := range c.Machines() {
		if job.CountOn(m) > 0 {
			having++
			continue
		}
		refusal := state.Check(job, m, now)
		if refusal.Cause == state.Fits {
			continue
		}
		if addTo(s.first, refusal, m); !m.Suits(job.Class) {
			continue
		}
		if waiting++; len(explanation.Behind) < namedJobs {
			sentence := fmt.Sprintf("%s waits for its task: it %s.", m.Name, s.describeMachine(m))
			if occupants := s.describeOccupants(m); occupants != "" {
				sentence += " It is taken by " + occupants + "."
			}
			explanation.Behind = append(explanation.Behind, sentence)
		}
		if prospectOn(c, job, m, 1, false, now) == nil {
			explanation.Outlook = blocked
		}
	}
	explanation.Causes, explanation.Held = s.causes(), s.held()
	explanation.Summary = fmt.Sprintf("%s has a task on %d of %s.", job.Name, having, cell.Count(c.MachineCount(), "machine"))
	if waiting > 0 {
		explanation.Summary += fmt.Sprintf(" %s that it matches %s no room for one.", cell.Count(waiting, "machine"), plural(waiting, "has", "have"))
		explanation.Remedies = []string{"Ask for less, or raise the job's priority so that it may evict what is in the way."}
	}
	if short := job.Shortfall(); short > 0 {
		if refusal := c.QuotaRefusal(job, short, now.UnixMilli()); refusal != "" {
			sentence := fmt.Sprintf("%s %s without for want of quota.", cell.Count(short, "machine"), plural(short, "goes", "go"))
			explanation.Outlook, explanation.Summary = blocked, explanation.Summary+" "+sentence
			explanation.Causes = append(explanation.Causes, &api.Explanation_Cause{Cause: "quota", Machines: uint32(short), Sentence: sentence})
			cause, _, _ := strings.Cut(refusal, "\n")
			explanation.Remedies = append(explanation.Remedies, "Have an admin run `borgcfg quota set`: "+cause+".")
		}
	}
	if explanation.Outlook == "" && explanation.Pending > 0 {
		explanation.Outlook = notYet
	}
	explainPlaced(c, job, explanation)
}
