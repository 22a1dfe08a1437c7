package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
)

// Unfinished reports whether a job has a rollout that is not done.
func Unfinished(job *api.JobStatus) bool { return job.Rollout != nil && job.Rollout.State != "done" }

// RolloutName says what a job's latest rollout is, as in "the rollout of version 3".
func RolloutName(job *api.JobStatus) string {
	return cell.RolloutName(job.Rollout.GetKind(), job.Version, job.Rollout.GetRestores())
}

// rolledOut is the goal of a change to a service. While there is a rollout, the cell is the judge of whether it works.
func rolledOut(change *api.JobChange) goal {
	up := submitted(change.Action == api.JobChange_UNCHANGED)
	var found *api.JobStatus
	return func(job *api.JobStatus) verdict {
		// A restart, for one, has nothing to do with a later version that waits.
		if found = cmp.Or(found, job); job.After.GetNextVersion() && change.Version <= found.Version {
			job = proto.CloneOf(job)
			job.After = nil
		}
		rollout, otherwise := job.Rollout, up(job)
		switch {
		case rollout == nil || job.After != nil:
			return otherwise
		case rollout.Kind == "rollback" && job.Version > change.Version:
			return rolledBack(job, change.Version)
		case rollout.State == "failed":
			return verdict{failure: rolloutFailure(job)}
		case rollout.Kind == "restart" && rollout.FailedVersion == change.Version && change.Disrupted > 0:
			return verdict{failure: fmt.Errorf("%s: the restart failed, and is called off: %s", job.Name, console.Escape(rollout.Failure))}
		case rollout.State == "canary" && rollout.Promotes == nil:
			return verdict{reached: fmt.Sprintf("%s has healthy canaries of version %d. Go on with borgcfg promote %[1]s, or back with borgcfg rollback %[1]s.", job.Name, job.Version)}
		case rollout.State == "canary":
			return verdict{news: fmt.Sprintf("%s has healthy canaries of version %d, which are promoted at %s.", job.Name, job.Version, console.Moment(rollout.Promotes.AsTime()))}
		case rollout.State == "paused":
			return verdict{news: fmt.Sprintf("%s: %s is paused, until borgcfg resume %[1]s.", job.Name, RolloutName(job))}
		case rollout.State == "rolling", change.Disrupted > 0 && job.Tasks.GetReplacing() > 0:
			return verdict{}
		}
		return otherwise
	}
}

// rolledBack sees a rollback through, so that whoever gets the failure finds the job at rest.
func rolledBack(job *api.JobStatus, version uint32) verdict {
	rollout := job.Rollout
	cause := fmt.Sprintf("%s: version %d was withdrawn", job.Name, version)
	if rollout.Failure != "" {
		cause = fmt.Sprintf("%s: version %d failed: %s", job.Name, rollout.FailedVersion, console.Escape(rollout.Failure))
	}
	switch {
	case rollout.State == "failed":
		return verdict{failure: errors.Join(fmt.Errorf("%s: version %d was not rolled out", job.Name, version), rolloutFailure(job))}
	case rollout.State != "done":
		return verdict{news: fmt.Sprintf("%s. Rolling back to version %d.", cause, rollout.Restores)}
	}
	return verdict{failure: fmt.Errorf("%s\nIt was rolled back to version %d, which is now version %d: %s.\nWhat happened: borgcfg get events %s",
		cause, rollout.Restores, job.Version, Summary(job), job.Name)}
}

func rolloutFailure(job *api.JobStatus) error {
	return fmt.Errorf("%s: %s failed: %s\nIt is left as it stands: %s.\nIts output: borgcfg logs %[1]s. To try again: borgcfg resume %[1]s",
		job.Name, RolloutName(job), console.Escape(job.Rollout.Failure), Summary(job))
}

// Rollback shows what going back to a version changes, gets consent to any disruption, and does it. Zero lets the cell choose the version.
func (s *Session) Rollback(ctx context.Context, job string, version uint32, yes bool) (*api.JobChange, error) {
	plan, err := Call(ctx, s, s.Master.Rollback, &api.RollbackRequest{Job: job, Version: version, DryRun: true})
	if err != nil {
		return nil, err
	}
	s.Console.Say("Back to version %d:", plan.Restores)
	changes := []*api.JobChange{plan.Change}
	if err := WritePlan(s.Console.Err, changes, false); err != nil {
		return nil, err
	}
	disrupt, err := s.consent(ctx, changes, SubmitOptions{Yes: yes}, func() {})
	if err != nil {
		return nil, err
	}
	reply, err := Call(ctx, s, s.Master.Rollback, &api.RollbackRequest{RequestId: NewRequestID(), Job: job, Version: plan.Restores, AllowDisruption: disrupt})
	return reply.GetChange(), err
}
