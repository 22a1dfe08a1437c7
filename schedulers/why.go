package schedulers

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Explain says why a job's pending tasks are pending, by the check that the schedulers place them with.
func Explain(c *state.Cell, job *state.Job, now time.Time) *api.Explanation {
	if job.IsCron() && job.Active() {
		return explainCron(c, job, now)
	}
	pending := job.Pending()
	explanation := &api.Explanation{Job: job.Name, Pending: pending + job.Deferred(), Machines: uint32(c.MachineCount())}
	waiting := fmt.Sprintf("%s of %s %s pending", cell.Count(explanation.Pending, "task"), job.Name, plural(explanation.Pending, "is", "are"))
	switch {
	case explainWait(c, job, explanation, waiting):
	case job.Spec.EveryMachine && job.Active() && !c.Paused():
		explainEveryMachine(c, job, explanation, now)
	case explanation.Pending == 0:
		explanation.Summary = nothingPending(job) + anchorNote(job) + strayNote(c, job, now)
		explainPlaced(c, job, explanation)
	case c.MachineCount() == 0:
		explanation.Outlook, explanation.Summary = never, waiting+": the cell has no machines."
		explanation.Remedies = []string{"Add a machine: `borgcfg token create machine` prints the command."}
	case explainRestore(c, job, explanation, waiting):
	case job.Deferred() > 0 && !job.Placeable():
		explanation.Outlook, explanation.Summary = notYet, waiting+", waiting a moment after being turned away: "+job.LastRefusal()+"."
	case !job.Placeable():
		explanation.Outlook, explanation.Summary = notYet, waiting+", until the rest of the gang has stopped."
	case explainAnchor(c, job, explanation, waiting, now):
	case job.Spec.Opportunistic:
		explainOpportunistic(c, job, explanation, waiting, now)
	case job.Spec.Alloc != "":
		explainInAlloc(c, job, explanation, waiting, now)
	default:
		surveyOf(c, job, now).explain(explanation, waiting)
	}
	explainQueued(c, job, explanation, now)
	explanation.Summary += nextVersionNote(c, job)
	return explanation
}

func (s *survey) explain(explanation *api.Explanation, waiting string) {
	job, needed := s.job, uint32(1)
	if explanation.Causes = s.causes(); job.Spec.Gang {
		needed = job.Replicas
	}
	if s.room >= needed {
		explanation.Outlook = notYet
		explanation.Summary = fmt.Sprintf("%s, and %s: %s %s room.", waiting, whatComesNext(job), cell.Count(s.fitting, "machine"), plural(s.fitting, "has", "have"))
		return
	}
	var outlook, cause string
	explanation.Outlook, outlook = s.outlook()
	explanation.Held = s.held()
	if prospect, likely := s.repackProspect(); explanation.Outlook == blocked && prospect != "" {
		if explanation.Held = append(explanation.Held, prospect); likely {
			explanation.Outlook, outlook = notYet, "Not yet: it waits for other tasks to be moved."
		}
	}
	if s.room > 0 {
		cause = fmt.Sprintf("The gang starts all at once, and there is room for only %d.", s.room)
		explanation.Remedies = []string{fmt.Sprintf("Make the gang %d tasks or fewer, or add machines.", s.room)}
	} else {
		// What stops the nearest machine says more than what rules out the most.
		_, cause = s.sentence(state.Check(job, s.nearest, s.now))
		cause, explanation.Remedies = "No machine can take one: "+cause, s.remedies()
	}
	if slices.ContainsFunc(job.Holds(), isRepack) && job.HeldTasks() == job.Pending() {
		explanation.Remedies = nil
	}
	if s.room == 0 {
		explanation.Nearest = fmt.Sprintf("The nearest fit is %s, which %s.", s.nearest.Name, s.describeMachine(s.nearest))
	}
	if s.nearest != nil && explanation.Outlook != never {
		explanation.Behind = s.behind()
	}
	explanation.Summary = fmt.Sprintf("%s, asking for %s%s. %s %s", waiting, job.Class.Demand, plural(explanation.Pending, "", " each"), cause, outlook)
}

// RuledOut says in a phrase why no machine takes another task of an active job.
func RuledOut(c *state.Cell, job *state.Job, now time.Time) string {
	var phrases []string
	for _, cause := range surveyOf(c, job, now).causes() {
		phrases = append(phrases, strings.TrimSuffix(cause.Sentence, "."))
	}
	return strings.Join(phrases, "; ")
}

// strayNote names a task whose beside or away_from no longer holds.
func strayNote(c *state.Cell, job *state.Job, now time.Time) string {
	strayed := job.Strayed()
	if len(strayed) == 0 || job.Spec.EveryMachine || c.HasPlaceFor(job, now) {
		return ""
	}
	m := strayed[0]
	return fmt.Sprintf(" Task %d stays on %s although %s, since no machine can take it: %s.",
		m.PlacementsOf(job)[0].Index, m.Name, m.BrokenRule(job.Class).Rule(), RuledOut(c, job, now))
}

func nothingPending(job *state.Job) string {
	switch {
	case job.Stopped:
		return job.Name + " is down."
	case !job.Active():
		return job.Name + " has finished."
	case job.Placed.Stopping > 0:
		return fmt.Sprintf("No task of %s is pending, but %d %s still stopping.", job.Name, job.Placed.Stopping, plural(job.Placed.Stopping, "is", "are"))
	}
	return "No task of " + job.Name + " is pending."
}

// explainPlaced names a machine that holds the job up, by not answering or by victims that have yet to exit.
func explainPlaced(c *state.Cell, job *state.Job, explanation *api.Explanation) {
	if c.UnreachableCount() == 0 && job.Placed.Starting == 0 {
		return
	}
	for _, p := range job.PlacementsByIndex() {
		if c.Machine(p.Machine).Unreachable {
			explanation.Behind = append(explanation.Behind,
				fmt.Sprintf("Task %d is on %s, which is unreachable: bring that back, or if it is gone for good, run `borgcfg forget %[2]s`.", p.Index, p.Machine))
			return
		}
		if p.Stopping() || p.Opportunistic() || p.Progress.GetPhase() != cell.Progress_STARTING {
			continue
		}
		for _, other := range c.Victims(c.Machine(p.Machine)) {
			spec := c.VersionOf(other).Spec
			explanation.Behind = append(explanation.Behind, fmt.Sprintf("Task %d waits on %s for %s to stop, within its grace of %s.",
				p.Index, p.Machine, cell.TaskName(spec.JobName(), other.Index), cell.FormatDuration(spec.Grace.AsDuration())))
			if len(explanation.Behind) == namedJobs {
				return
			}
		}
	}
}

func plural[N int | uint32](n N, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// whatComesNext is for tasks that there is room for.
func whatComesNext(job *state.Job) string {
	if name := job.Spec.Scheduler; name != "" {
		return "waiting for the scheduler " + name
	}
	return "about to be placed"
}

func someOf(names []string) string {
	text := strings.Join(names[:min(len(names), namedJobs)], ", ")
	if more := len(names) - namedJobs; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
