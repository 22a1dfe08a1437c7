package state

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

// These are the changes to a job's Rollout record. The package control decides when to make them.

// afterOutage is the least time that a rollout is left when a master takes over, to hear what happened meanwhile.
const afterOutage = 30 * time.Second

// Rolling returns, by name, the jobs that have an unfinished rollout or outdated placements.
func (c *Cell) Rolling() []*Job { return c.rolling.sorted() }

// restPerTask keeps the commit loop from spending much of its time on looking over a large job.
const restPerTask = 20 * time.Microsecond

// rested reports whether it is time to look over a job again, and if so notes that.
func (tx *Tx) rested(job *Job, lastMs *int64) bool {
	if since := tx.now - *lastMs; since >= 0 && since < (time.Duration(job.Replicas)*restPerTask).Milliseconds() {
		return false
	}
	*lastMs = tx.now
	return true
}

// RolloutsDue is Rolling without the large jobs that it returned only a moment ago.
func (tx *Tx) RolloutsDue() []*Job {
	return slices.DeleteFunc(tx.Rolling(), func(job *Job) bool { return !tx.rested(job, &job.advancedMs) })
}

func (c *Cell) noteRolling(job *Job, keep bool) {
	swap(&c.rolling, job, struct{}{}, keep && job.Active() && (job.Placed.Outdated > 0 || job.Rollout.GetState() != cell.Rollout_DONE))
}

func (tx *Tx) newRollout(kind cell.Rollout_Kind) *cell.Rollout {
	return &cell.Rollout{State: cell.Rollout_ROLLING, Kind: kind, AfterId: tx.lastID, StartedMs: tx.now, ProgressMs: tx.now}
}

// rolloutOf returns the rollout of a version that is to follow the job's current one. It may be a rollback.
func (tx *Tx) rolloutOf(job *Job, restores uint32) *cell.Rollout {
	rollout, last := tx.newRollout(cell.Rollout_UPDATE), job.Rollout
	switch {
	case restores != 0:
		rollout.Kind, rollout.Restores = cell.Rollout_ROLLBACK, restores
		if last.GetState() == cell.Rollout_FAILED {
			rollout.Failure, rollout.FailedVersion = last.Failure, last.FailedVersion
		}
	case last.GetState() != cell.Rollout_DONE && last.Kind == cell.Rollout_UPDATE:
		rollout.Fallback = last.Fallback
	case job.Placed.Serving > 0 && job.Placed.Exiting < job.Placed.Starting+job.Placed.Running:
		rollout.Fallback = job.Version
	}
	return rollout
}

// callOffReplacements keeps what an earlier rollout was replacing, unless that is still right or the successor is the healthier.
func (tx *Tx) callOffReplacements(job *Job) {
	for _, p := range job.Leaving() {
		successor := job.placements[p.Index]
		stillRight := successor != nil && job.Outdated(p) && !job.Outdated(successor)
		healthier := tx.matters(successor) && !tx.matters(p) || tx.Available(successor, tx.Now()) && !tx.Available(p, tx.Now())
		if p.Leaving.Rollout && !stillRight && !healthier {
			tx.KeepPlacement(p)
		}
	}
}

func (tx *Tx) updateRollout(job *Job, change func(*cell.Rollout)) {
	tx.updateJob(job, func(record *cell.Job) { change(record.Rollout) })
}

// NoteProgress records that more of a rollout's placements are available than ever before.
func (tx *Tx) NoteProgress(job *Job, reached uint32) {
	tx.updateRollout(job, func(rollout *cell.Rollout) { rollout.Reached, rollout.ProgressMs = reached, tx.now })
}

// noteRetired keeps the time that an old task takes to stop from counting against its successor.
func (tx *Tx) noteRetired(job *Job, p *cell.Placement) {
	if job.Rollout.GetState() == cell.Rollout_ROLLING && p.Stopping() && p.Id <= job.Rollout.AfterId {
		tx.updateRollout(job, func(rollout *cell.Rollout) { rollout.ProgressMs = tx.now })
	}
}

// ExtendDeadlines follows a time in which the cell may have had no master.
func (tx *Tx) ExtendDeadlines() {
	for _, job := range tx.Rolling() {
		deadline := job.Spec.RolloutDeadline()
		if since := tx.now - max(deadline-afterOutage, 0).Milliseconds(); job.Rollout.GetState() == cell.Rollout_ROLLING && job.Rollout.ProgressMs < since {
			tx.updateRollout(job, func(rollout *cell.Rollout) { rollout.ProgressMs = since })
		}
	}
}

// SetRolloutState logs the message. The deadline, or the wait for promotion, counts from now.
func (tx *Tx) SetRolloutState(job *Job, state cell.Rollout_State, message string) {
	tx.updateJob(job, func(record *cell.Job) {
		rollout := record.Rollout
		if rollout.State == cell.Rollout_FAILED { // It is tried again, or has come right by itself.
			setFailure(record, "", 0)
		}
		if rollout.State, rollout.ProgressMs = state, tx.now; state == cell.Rollout_DONE {
			rollout.Fallback, rollout.Begun = 0, nil
		}
	})
	tx.logJob("rollout", job, "%s", message)
}

// Promote lets a rollout go on past its canaries.
func (tx *Tx) Promote(job *Job) {
	tx.updateRollout(job, func(rollout *cell.Rollout) { rollout.Promoted = true })
	tx.SetRolloutState(job, cell.Rollout_ROLLING, fmt.Sprintf("version %d is promoted", job.Version))
}

// ReopenRollout is for outdated placements that turn up after it is done, as those of a lost machine can.
func (tx *Tx) ReopenRollout(job *Job) {
	tx.updateJob(job, func(record *cell.Job) {
		record.Rollout = tx.newRollout(cell.Rollout_UPDATE)
		record.Rollout.Promoted = true
	})
}

// FailRollout halts a rollout and, unless the job says otherwise, undoes it.
func (tx *Tx) FailRollout(job *Job, why string) {
	tx.logJob("rollout", job, "%s failed: %s", job.RolloutName(), why)
	tx.recordFailure(job, why)
	switch rollout := job.Rollout; {
	case job.Spec.Update.GetNoRollback():
	case rollout.Kind == cell.Rollout_RESTART:
		for _, p := range job.PlacementsByIndex() {
			if p.Restart {
				tx.updatePlacement(p, func(p *cell.Placement) { p.Restart = false })
			}
		}
		tx.callOffReplacements(job)
		tx.updateRollout(job, func(rollout *cell.Rollout) { rollout.State = cell.Rollout_DONE })
	case rollout.Fallback != 0:
		var err error
		if !tx.Try(func() bool {
			_, err = tx.restoreVersion(job, rollout.Fallback)
			return err == nil
		}) {
			refusal, _, _ := strings.Cut(status.Convert(err).Message(), "\n")
			why = fmt.Sprintf("%s; the rollback to version %d was refused: %s", why, rollout.Fallback, refusal)
			tx.logJob("rollout", job, "%s", why)
			tx.recordFailure(job, why)
		}
	}
}

func (tx *Tx) recordFailure(job *Job, why string) {
	tx.updateJob(job, func(record *cell.Job) {
		record.Rollout.State = cell.Rollout_FAILED
		setFailure(record, why, record.Version)
	})
}

func setFailure(record *cell.Job, why string, version uint32) {
	record.Rollout.Failure, record.Rollout.FailedVersion = why, version
	// Versions since the rollout began differ in nothing that tasks see, so they share its fate.
	for _, kept := range record.Kept {
		if record.Rollout.Kind != cell.Rollout_RESTART && kept.Number >= record.RunnableVersion {
			kept.Failure = why
		}
	}
}

// RolloutName says what the job's latest rollout is, as in "the rollout of version 3".
func (j *Job) RolloutName() string {
	return cell.RolloutName(j.Rollout.GetKind().Word(), j.Version, j.Rollout.GetRestores())
}

// OwnService is OwnJob for a verb that only a service or an alloc set that is up has.
func (tx *Tx) OwnService(name, verb string) (*Job, error) {
	job, err := tx.OwnJob(tx.actor, name)
	switch {
	case err != nil:
		return nil, err
	case job.IsCron():
		return nil, status.Errorf(codes.FailedPrecondition, "%s is a cron job, and you can %s only a service: to hold its firings, set paused = True in its schedule()", name, verb)
	case job.IsBatch():
		return nil, status.Errorf(codes.FailedPrecondition, "%s is a batch job, and you can %s only a service", name, verb)
	case job.Stopped:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is down: bring it up from its file first", name)
	}
	return job, nil
}

// Steer pauses, resumes or promotes a rollout. Asking for what is so already does nothing.
func (tx *Tx) Steer(name string, action api.SteerRequest_Action) error {
	verb := map[api.SteerRequest_Action]string{api.SteerRequest_PAUSE: "pause", api.SteerRequest_RESUME: "resume", api.SteerRequest_PROMOTE: "promote"}[action]
	if verb == "" {
		return status.Error(codes.InvalidArgument, "a rollout can be paused, resumed or promoted")
	}
	job, err := tx.OwnService(name, verb)
	if err != nil {
		return err
	}
	switch state := job.Rollout.GetState(); {
	case state == cell.Rollout_DONE:
		return status.Errorf(codes.FailedPrecondition, "%s has no rollout under way to %s", name, verb)
	case action == api.SteerRequest_PROMOTE && job.Canaries() == 0:
		if !job.Rollout.Promoted {
			return status.Errorf(codes.FailedPrecondition, "%s of %s has no canaries to promote", job.RolloutName(), name)
		}
	case action == api.SteerRequest_PROMOTE:
		tx.Promote(job)
	case action == api.SteerRequest_RESUME && state == cell.Rollout_CANARY:
		return status.Errorf(codes.FailedPrecondition, "%s is not paused: its canaries wait for borgcfg promote %[1]s", name)
	case action == api.SteerRequest_RESUME && state != cell.Rollout_ROLLING:
		tx.SetRolloutState(job, cell.Rollout_ROLLING, job.RolloutName()+" is resumed")
	case action == api.SteerRequest_PAUSE && (state == cell.Rollout_ROLLING || state == cell.Rollout_CANARY):
		tx.SetRolloutState(job, cell.Rollout_PAUSED, job.RolloutName()+" is paused")
	}
	return nil
}

// Canaries returns how many tasks the job's rollout may replace before it is promoted, or zero if there is no such limit.
func (j *Job) Canaries() int {
	if j.Rollout.GetKind() != cell.Rollout_UPDATE || j.Rollout.GetPromoted() {
		return 0
	}
	return int(j.Spec.Update.GetCanaries())
}

// Restart replaces a service's placed tasks, or one of them, as a rollout does.
func (tx *Tx) Restart(name cell.Name) (tasks uint32, err error) {
	job, err := tx.OwnService(name.JobName(), "restart")
	if err != nil {
		return 0, err
	}
	switch state := job.Rollout.GetState(); {
	case name.IsTask && cell.Ranges(job.Vacant).Contains(name.Index):
		return 0, status.Errorf(codes.NotFound, "%s has no task %d", job.Name, name.Index)
	case name.IsTask && name.Index >= job.Replicas:
		return 0, status.Errorf(codes.NotFound, "%s has %s, counted from 0: there is no task %d", job.Name, cell.Count(job.Replicas, "task"), name.Index)
	case state != cell.Rollout_DONE && job.Rollout.Kind != cell.Rollout_RESTART:
		return 0, status.Errorf(codes.FailedPrecondition, "%s of %s is not done: see it through or roll it back first", job.RolloutName(), job.Name)
	}
	subject, marked := job.Name, map[uint32]bool{}
	if name.IsTask {
		subject = cell.TaskName(job.Name, name.Index)
	}
	for _, p := range job.PlacementsByIndex() {
		if !p.Stopping() && (!name.IsTask || p.Index == name.Index) {
			marked[p.Index] = true
			tx.updatePlacement(p, func(p *cell.Placement) { p.Restart = true })
		}
	}
	if len(marked) == 0 {
		return 0, status.Errorf(codes.FailedPrecondition, "%s is not running, so there is nothing to restart: see borgcfg why %s", subject, job.Name)
	}
	tx.updateJob(job, func(record *cell.Job) {
		record.Rollout, record.ChangedBy = tx.newRollout(cell.Rollout_RESTART), tx.actor
	})
	tx.logJob("rollout", job, "%s is to be restarted", subject)
	return uint32(len(marked)), nil
}
