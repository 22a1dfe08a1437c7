package schedulers

import (
	"fmt"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// explainOpportunistic says why tasks are in no queue, and what those that are in one wait for.
func explainOpportunistic(c *state.Cell, job *state.Job, explanation *api.Explanation, waiting string, now time.Time) {
	s := surveyOf(c, job, now)
	explanation.Causes, explanation.Outlook = s.causes(), notYet
	full := s.first[state.Refusal{Cause: state.QueueFull}] != nil
	switch {
	case s.fitting > 0 || full:
		explanation.Summary = waiting + ", and will be queued as the machines' queues move."
	default:
		_, cause := s.sentence(state.Check(job, s.nearest, now))
		if explanation.Outlook, _ = s.outlook(); explanation.Outlook != never {
			explanation.Outlook = blocked
			explanation.Remedies = []string{"An opportunistic task evicts nothing, and no room is held for it. Without `opportunistic` it would go by its priority."}
		} else {
			explanation.Remedies = s.remedies()
		}
		explanation.Summary = fmt.Sprintf("%s, asking for %s%s. No machine can queue one: %s", waiting, job.Class.Demand, plural(explanation.Pending, "", " each"), cause)
	}
}

// explainQueued adds what the job's queued tasks wait for.
func explainQueued(c *state.Cell, job *state.Job, explanation *api.Explanation, now time.Time) {
	queued := job.Placed.Queued
	if queued == 0 {
		return
	}
	pace := "None has succeeded yet, so each is taken to run for " + cell.FormatDuration(presumedShortRun)
	if job.RunMs > 0 {
		pace = "Its tasks have run for about " + cell.FormatDuration(expectedRun(job))
	}
	explanation.Summary += fmt.Sprintf(" %s %s queued, to start as soon as room is free. %s.", cell.Count(queued, "task"), plural(queued, "is", "are"), pace)
	told := map[string]bool{}
	for _, p := range job.PlacementsByIndex() {
		if m := c.Machine(p.Machine); p.Queued() && !told[m.Name] && !m.Unreachable {
			told[m.Name] = true
			explanation.Behind = append(explanation.Behind, fmt.Sprintf("Task %d is queued on %s, %s.", p.Index, m.Name, describeWait(c, m, p, now)))
		}
		if len(told) == namedJobs {
			return
		}
	}
}

func describeWait(c *state.Cell, m *state.Machine, p *cell.Placement, now time.Time) string {
	waits := newForecast(c, m, now).waits
	ahead := slices.IndexFunc(waits, func(task queuedTask) bool { return task.Id == p.Id })
	switch {
	case ahead < 0:
		return "which has been asked to give it up: " + p.Ticket.Recall
	case waits[ahead].wait >= presumedRuntime && !c.VersionOf(p).Spec.Resources.Amount().FitsIn(m.Spare()):
		return "where other work has the room that it needs"
	}
	running := 0
	for _, task := range c.Backlog(m) {
		if task.Progress.GetPhase() == cell.Progress_RUNNING {
			running++
		}
	}
	return fmt.Sprintf("behind %d running and %d queued, with an expected wait of %s", running, ahead, cell.FormatDuration(waits[ahead].wait.Round(10*time.Millisecond)))
}
