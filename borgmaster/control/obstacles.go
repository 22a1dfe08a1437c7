package control

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/schedulers"
	"borgcell/state"
)

// namedTasks bounds how many tasks an explanation names.
const namedTasks = 5

// ExplainRollout says where a job's unfinished rollout stands, and then what it waits for.
func ExplainRollout(c *state.Cell, job *state.Job, now time.Time) []string {
	rollout := job.Rollout
	if !job.Active() || rollout.GetState() == cell.Rollout_DONE {
		return nil
	}
	s := standingOf(c, job, now)
	head := fmt.Sprintf("%s has replaced %s, with %d to go", job.RolloutName(), cell.Count(s.reached, "task"), len(s.outdated)+len(s.underWay)-s.retiring)
	phrases := []string{head}
	switch promoteAfter := job.Spec.Update.GetPromoteAfter(); rollout.State {
	case cell.Rollout_PAUSED:
		phrases = append(phrases, "it is paused, until borgcfg resume "+job.Name)
	case cell.Rollout_FAILED:
		phrases = append(phrases, "it failed: "+rollout.Failure, "submit a new version, try again with borgcfg resume "+job.Name+", or go back with borgcfg rollback "+job.Name)
	case cell.Rollout_CANARY:
		waits := "its canaries are healthy, and wait for borgcfg promote " + job.Name
		if promoteAfter != nil {
			waits += ", or for " + until(time.UnixMilli(rollout.ProgressMs).Add(promoteAfter.AsDuration()), now) + " more"
		}
		phrases = append(phrases, waits)
	default:
		phrases = append(s.obstacles(c, job, now), "unless it gets further, it fails in "+until(Deadline(job), now))
		phrases = append([]string{head}, phrases...)
	}
	for i, phrase := range phrases {
		phrases[i] = strings.ToUpper(phrase[:1]) + phrase[1:] + "."
	}
	return phrases
}

func until(moment, now time.Time) string {
	return cell.FormatDuration(max(moment.Sub(now), 0).Round(time.Second))
}

// obstacles returns at least one phrase. The tasks that wait only for an old one to end come last.
func (s *standing) obstacles(c *state.Cell, job *state.Job, now time.Time) []string {
	var phrases, minor []string
	for _, index := range s.underWay {
		if staying, _ := job.Pair(index); c.Available(staying, now) && staying.ResizedFrom == nil {
			minor = append(minor, describeTask(c, job, index, now))
		} else {
			phrases = append(phrases, describeTask(c, job, index, now))
		}
		if len(phrases) == namedTasks {
			break
		}
	}
	for _, p := range s.outdated[:min(len(s.outdated), namedTasks)] {
		if obstacle := c.AnchorObstacle(p, now); obstacle != "" {
			phrases = append(phrases, fmt.Sprintf("task %d goes on as it is, since %s", p.Index, obstacle))
		}
	}
	if len(phrases) == 0 && len(s.underWay) == 0 && len(s.outdated) > 0 {
		p := s.outdated[0]
		if stopsInVain(c, p, job.Spec.SurgeSize(job.Size()), func() bool { return c.HasPlaceFor(job, now) }, now) {
			phrases = append(phrases, fmt.Sprintf("task %d has to stop first, and no machine could then take it: %s", p.Index, schedulers.RuledOut(c, job, now)))
		} else if obstacle := c.InnerObstacle(p, now); obstacle != "" {
			phrases = append(phrases, fmt.Sprintf("alloc %d has to stop first, and %s", p.Index, obstacle))
		}
	}
	if len(s.underWay) == 0 && len(s.outdated) > 0 && c.Spare(job, now) == 0 {
		p := s.outdated[0]
		phrases = append(phrases, fmt.Sprintf("task %d has to stop first, since %s, and %s", p.Index, cmp.Or(c.SurgeObstacle(p, now), "the job's surge is 0"), describeBudget(c, job, now)))
	}
	for _, p := range job.Leaving() {
		if len(phrases) == 0 && job.Outdated(p) && !p.Stopping() { // Something else is replacing it.
			phrases = append(phrases, describeTask(c, job, p.Index, now))
		}
	}
	if phrases = append(phrases, minor...); len(phrases) == 0 {
		return []string{"the next tasks are about to be replaced"}
	}
	return phrases[:min(len(phrases), namedTasks)]
}

func describeTask(c *state.Cell, job *state.Job, index uint32, now time.Time) string {
	staying, leaving := job.Pair(index)
	switch {
	case leaving.Stopping() && (staying == nil || staying.Gated || c.Available(staying, now)):
		return describePlacement(c, leaving)
	case staying != nil:
		return describePlacement(c, staying)
	case job.Task(index).GetPast().GetRefusals() > 0:
		return fmt.Sprintf("task %d could not be started: %s", index, job.Task(index).LastExit.GetReason())
	case leaving != nil && c.FitsInPlaceOf(leaving, now) && c.Spare(job, now) == 0:
		return fmt.Sprintf("the new task %d has room only in place of the old, and %s", index, describeBudget(c, job, now))
	case leaving != nil && c.FitsInPlaceOf(leaving, now) && c.InnerObstacle(leaving, now) != "":
		return fmt.Sprintf("the new alloc %d has room only in place of the old, and %s", index, c.InnerObstacle(leaving, now))
	}
	return fmt.Sprintf("%s %d", unplaced, index)
}

const unplaced = "no machine has taken the new task"

// whyOverdue is the first obstacle. Since a rollback will leave nothing pending to ask about, it says now why there is no room.
func (s *standing) whyOverdue(c *state.Cell, job *state.Job, now time.Time) string {
	why := fmt.Sprintf("no progress in %s: %s", cell.FormatDuration(job.Spec.RolloutDeadline()), s.obstacles(c, job, now)[0])
	if strings.Contains(why, unplaced) {
		for _, cause := range schedulers.Explain(c, job, now).Causes {
			why += "; " + strings.TrimSuffix(cause.Sentence, ".")
		}
	}
	return why
}

func describePlacement(c *state.Cell, p *cell.Placement) string {
	task, progress := fmt.Sprintf("task %d on %s", p.Index, p.Machine), p.Progress
	switch saw := progress.GetHealth().GetSaw(); {
	case c.Machine(p.Machine).Unreachable:
		return task + " is out of reach"
	case p.Stopping():
		return "the old " + task + " is stopping"
	case p.ResizedFrom != nil:
		return task + " is being resized: " + cmp.Or(progress.Note, "its borglet has yet to confirm that")
	case progress.GetQuickExits() >= crashesToFail:
		return fmt.Sprintf("%s ended quickly %d times in a row: %s", task, progress.QuickExits, progress.Exit.GetReason())
	case p.Serving():
		return task + " has only just turned healthy"
	case progress.GetPhase() == cell.Progress_RUNNING && saw != "":
		return task + " fails its health check: " + saw
	case progress.GetExit() != nil:
		return task + " is not healthy, and its last attempt ended: " + progress.Exit.Reason
	case progress.GetPhase() == cell.Progress_RUNNING:
		return task + " has yet to pass its health check"
	case progress.GetNote() != "":
		return task + " has not started: " + progress.Note
	}
	return task + " has not started"
}

func describeBudget(c *state.Cell, job *state.Job, now time.Time) string {
	text := fmt.Sprintf("max_unavailable is %d", job.Spec.Budget(job.Size()))
	switch down := c.Unavailable(job, now); len(down) {
	case 0:
		return text
	case 1:
		return fmt.Sprintf("%s and task %d is unavailable", text, down[0])
	default:
		return fmt.Sprintf("%s and %d tasks are unavailable, such as task %d", text, len(down), down[0])
	}
}
