package operate

import (
	"context"
	"fmt"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/prose"
)

// Awaited lists the first few of the things that a job waits for.
func Awaited(job *api.JobStatus) string {
	all := job.After.GetWaitsFor()
	return prose.Some(all, mostNamed, len(all))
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
