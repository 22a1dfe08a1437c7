package state

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// A job that waits has its tasks pending, and none may be placed. A service that is already up goes on
// as it is instead: its next spec lies in its After record, and becomes a version only when the wait is over.

// waits indexes the jobs that wait, or have given up waiting.
type waits struct {
	// waiters is by the name of a job that they are bound to.
	waiters setsBy[*Job]
	// stirred holds those that may have news. It only spares work, and a cell that is loaded starts with all.
	stirred jobSet
}

func unmet(after *cell.After) bool { return after != nil && !after.Met }

// Waits reports whether the job's tasks wait for other jobs, or would if it had not given up.
func (j *Job) Waits() bool { return unmet(j.After) && j.After.Next == nil }

func (c *Cell) indexWaits(job *Job, old *cell.Job, keep bool) {
	if before := old.GetAfter(); before != nil || job.After != nil {
		index := func(after *cell.After, keep bool) {
			for _, binding := range after.GetBindings() {
				swapNested(&c.waiters, binding.Job, job, struct{}{}, keep)
			}
		}
		if unmet(before) {
			index(before, false)
		}
		if keep && unmet(job.After) {
			index(job.After, true)
		}
		swap(&c.stirred, job, struct{}{}, keep && unmet(job.After))
	}
	if !keep || old.GetVersion() != job.Version || old.GetEndedMs() != job.EndedMs || old.GetStopped() != job.Stopped {
		for waiter := range c.waiters[job.Name] {
			swap(&c.stirred, waiter, struct{}{}, true)
		}
	}
}

// A fate is what has become of a binding.
type fate int

const (
	undecided fate = iota
	met
	// broken never will be met, and moot need not be: it waited for a failure that did not come.
	broken
	moot
)

// fateOf also says why, for a binding that is broken or moot.
func (tx *Tx) fateOf(binding *cell.Binding) (fate, string) {
	job := tx.jobs[binding.JobId]
	switch {
	case binding.Met && (!binding.Input || job != nil && job.Version == binding.Version):
		return met, ""
	case job == nil:
		return broken, binding.Job + " is no longer remembered"
	case job.FirstVersion > binding.Version:
		return broken, fmt.Sprintf("%s was replaced by its version %d", job.Name, job.Version)
	case !job.IsBatch():
		return tx.fateOfService(job, binding.Version)
	case job.EndedMs == 0:
		return undecided, ""
	}
	succeeded, failed := job.Finished()
	switch until := binding.Until; {
	case until == cell.Dependency_ENDED:
		return met, ""
	case succeeded == job.Replicas && until == cell.Dependency_FAILED:
		return moot, job.Name + " did not fail"
	case succeeded == job.Replicas:
		return met, ""
	case job.After.GetSkipped():
		return moot, job.Name + " was skipped"
	case job.Stopped:
		return broken, job.Name + " was taken down"
	case until == cell.Dependency_FAILED:
		return met, ""
	case failed > 0:
		return broken, fmt.Sprintf("%s failed: task %d: %s", job.Name, job.FirstFailure.GetIndex(), job.FirstFailure.GetExit().GetReason())
	}
	return broken, passedOn(job)
}

// passedOn names a job that has given up, and the failure at the start of the chain.
func passedOn(job *Job) string {
	const since = " did not start, since "
	_, origin, found := strings.Cut(job.After.GetFailure(), since)
	if !found {
		origin = job.After.GetFailure()
	}
	return job.Name + since + origin
}

func (tx *Tx) fateOfService(job *Job, version uint32) (fate, string) {
	switch rollout := job.Rollout; {
	case job.Stopped:
		return broken, job.Name + " was taken down"
	case job.After.GetSkipped():
		return moot, job.Name + " was skipped"
	case job.After.GetFailure() != "":
		return broken, passedOn(job)
	case unmet(job.After):
		return undecided, ""
	case job.Version < version, rollout.GetKind() == cell.Rollout_ROLLBACK && job.RunnableVersion > version:
		return broken, fmt.Sprintf("version %d of %s was withdrawn", version, job.Name)
	case rollout.GetState() == cell.Rollout_FAILED:
		return broken, fmt.Sprintf("%s of %s failed: %s", job.RolloutName(), job.Name, rollout.Failure)
	case rollout.GetState() != cell.Rollout_DONE || job.Placed.Outdated > 0 || job.Placed.Serving < max(int(job.Size()), 1):
		return undecided, ""
	case len(tx.Unavailable(job, tx.Now())) > 0:
		return undecided, ""
	}
	return met, ""
}

// judge brings the record, which is the caller's own, up to date.
func (tx *Tx) judge(after *cell.After) {
	after.Met = true
	for _, binding := range after.Bindings {
		fate, why := tx.fateOf(binding)
		if binding.Met = fate == met; fate == broken && after.Skipped || fate >= broken && after.Failure == "" {
			after.Failure, after.Skipped = why, fate == moot
		}
		after.Met = after.Met && binding.Met
	}
}

// TendWaits acts on the news for jobs that wait.
func (tx *Tx) TendWaits() {
	for _, job := range tx.stirred.sorted() {
		tx.reviewWait(job)
		// Health changes no job's record, so it is looked at each time.
		swap(&tx.stirred, job, struct{}{}, job.stillWaits() && slices.ContainsFunc(job.After.Bindings, func(binding *cell.Binding) bool {
			awaited := tx.jobs[binding.JobId]
			return !binding.Met && (awaited == nil || !awaited.IsBatch() || awaited.EndedMs != 0)
		}))
	}
}

func (j *Job) stillWaits() bool { return unmet(j.After) && j.After.Failure == "" && j.Active() }

// releaseWaiters has the next stage start in the commit that ends a job. Rollouts are left to TendWaits.
func (tx *Tx) releaseWaiters(ended *Job) {
	for _, job := range jobSet(tx.waiters[ended.Name]).sorted() {
		if job.Waits() {
			tx.reviewWait(job)
		}
	}
}

func (tx *Tx) reviewWait(job *Job) {
	if !job.stillWaits() {
		return
	}
	after := copyOf(job.After)
	if tx.judge(after); after.Met || after.Failure != "" || !sameBindings(after, job.After) {
		tx.setAfter(job, after)
	}
}

// copyOf shares the next spec, which may be large.
func copyOf(after *cell.After) *cell.After {
	own := proto.CloneOf(&cell.After{Bindings: after.Bindings, SubmittedBy: after.SubmittedBy})
	own.Next = after.Next
	return own
}

func sameBindings(a, b *cell.After) bool {
	return slices.EqualFunc(a.Bindings, b.Bindings, func(a, b *cell.Binding) bool { return proto.Equal(a, b) })
}

// setAfter stores a record that has been judged, and does what follows from it.
func (tx *Tx) setAfter(job *Job, after *cell.After) {
	if after.Met && after.Next != nil {
		err := tx.releaseVersion(job, after)
		if err == nil {
			return
		}
		after.Met, after.Failure = false, "it was refused when its wait was over: "+gist(status.Convert(err).Message())
	}
	waited := job.After != nil
	tx.updateJob(job, func(record *cell.Job) {
		if record.After = after; after.Met && !job.IsBatch() {
			record.After = nil
		}
	})
	kind := "cancelled"
	if after.Skipped {
		kind = "skipped"
	}
	switch {
	case after.Met:
		if waited {
			tx.logJob("released", job, "its wait is over")
			tx.matchJob(job)
		}
	case after.Failure == "":
	case job.IsBatch():
		tx.logJob(kind, job, "%s", after.Failure)
		tx.halt(job, after.Failure)
	default:
		tx.logJob(kind, job, "its new version does not start: %s", after.Failure)
	}
}

// releaseVersion admits a service's next spec as Submit would now.
func (tx *Tx) releaseVersion(job *Job, after *cell.After) (err error) {
	defer func(actor string) { tx.actor = actor }(tx.actor)
	tx.actor = after.SubmittedBy
	tx.Try(func() bool {
		var spec *cell.JobSpec
		if spec, err = tx.pinSecrets(after.Next); err == nil {
			tx.logJob("released", job, "the wait of its next version is over")
			tx.dropWait(job)
			_, err = tx.updateWithinLimits(job, spec, 0)
		}
		return err == nil
	})
	return err
}

func (tx *Tx) dropWait(job *Job) {
	if job.After != nil {
		tx.updateJob(job, func(record *cell.Job) { record.After = nil })
	}
}

// Awaited returns a phrase for each job that this one still waits for.
func (c *Cell) Awaited(job *Job) (phrases []string) {
	if !job.stillWaits() {
		return nil
	}
	for _, binding := range job.After.Bindings {
		goal := [...]string{cell.Dependency_SUCCEEDED: "succeed", cell.Dependency_ENDED: "end", cell.Dependency_FAILED: "fail"}[binding.Until]
		if awaited := c.jobs[binding.JobId]; awaited != nil && !awaited.IsBatch() {
			goal = "be healthy"
		}
		if !binding.Met {
			phrases = append(phrases, binding.Job+" to "+goal)
		}
	}
	return phrases
}
