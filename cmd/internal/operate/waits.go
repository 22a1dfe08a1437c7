package operate

import (
	"context"
	"fmt"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
)

// Awaited lists the first few of the things that a job waits for.
func Awaited(job *api.JobStatus) string {
	all := job.After.GetWaitsFor()
	text := strings.Join(all[:min(len(all), mostNamed)], ", ")
	if len(all) > mostNamed {
		text += fmt.Sprintf(" and %d more", len(all)-mostNamed)
	}
	return text
}

// WaitSummary says what a job waits for, or why it has given up.
func WaitSummary(job *api.JobStatus) string {
	switch after := job.After; {
	case after.Failure != "" && after.NextVersion:
		return fmt.Sprintf("stays at version %d, since %s", job.Version, console.Escape(after.Failure))
	case after.Failure != "" && job.Kind == "batch":
		return fmt.Sprintf("was %s, since %s", job.State, console.Escape(after.Failure))
	case after.Failure != "":
		return "does not start, since " + console.Escape(after.Failure)
	case after.NextVersion:
		return fmt.Sprintf("stays at version %d while it waits for %s", job.Version, Awaited(job))
	}
	return "waits for " + Awaited(job)
}

// whileWaiting is the verdict on a job that waits for others, whatever the goal.
func whileWaiting(job *api.JobStatus) verdict {
	switch sentence := job.Name + " " + WaitSummary(job); {
	case job.State == "skipped":
		return verdict{reached: sentence + "."}
	case job.After.Failure != "":
		return verdict{failure: fmt.Errorf("%s", sentence)}
	default:
		return verdict{news: sentence + "."}
	}
}

// Rerun runs a batch job again, and returns it and the jobs that this revives.
func (s *Session) Rerun(ctx context.Context, job string, onlyFailed bool) ([]string, error) {
	reply, err := Call(ctx, s, s.Master.Rerun, &api.RerunRequest{RequestId: NewRequestID(), Job: job, Failed: onlyFailed})
	if err != nil {
		return nil, err
	}
	if s.Console.Say("Running %s of %s again.", cell.Count(reply.Tasks, "task"), reply.Job); len(reply.Revived) > 0 {
		s.Console.Say("Revived %s.", strings.Join(reply.Revived, ", "))
	}
	return append([]string{reply.Job}, reply.Revived...), nil
}

// FollowJobs is FollowChanges for jobs, given by full name, that have been set going in some other way.
func (s *Session) FollowJobs(ctx context.Context, jobs []string) error {
	return s.follow(ctx, sameGoal(jobs, Usual.goal), followOptions{})
}

// pace tells the time left from how fast a batch job's tasks have finished since any was seen running.
type pace struct {
	since, last time.Time
	from, done  uint32
}

func (p *pace) note(job *api.JobStatus, now time.Time) {
	switch done := tasksThere(job); {
	case job.Kind != "batch":
	case p.since.IsZero() && job.Tasks.GetRunning() > 0 || done < p.done:
		*p = pace{since: now, from: done, done: done}
	case done > p.done && !p.since.IsZero():
		p.last, p.done = now, done
	}
}

// left returns the end of a line of progress, or "" if too little has been seen.
func (p *pace) left(job *api.JobStatus, now time.Time) string {
	if p.done == p.from || p.done >= job.Replicas || now.Sub(p.since) < time.Second {
		return ""
	}
	each := p.last.Sub(p.since).Seconds() / float64(p.done-p.from)
	seconds := each*float64(job.Replicas-p.done) - now.Sub(p.last).Seconds()
	if seconds <= 0 { // The rest are slower than those so far.
		return ""
	}
	unit := time.Second
	if seconds > 600 {
		unit = time.Minute
	}
	return "; about " + cell.FormatDuration(max(time.Duration(min(seconds, 1e9)*float64(time.Second)).Round(unit), unit)) + " left"
}
