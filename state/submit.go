package state

import (
	"cmp"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// Submit admits a file, whose specs are valid and have their defaults filled in.
func (tx *Tx) Submit(request *api.SubmitRequest) ([]*api.JobChange, error) {
	if pinned := request.File.Cell; pinned != "" && pinned != tx.meta.Name {
		return nil, status.Errorf(codes.InvalidArgument, "the file is for the cell %q, and this is the cell %q", pinned, tx.meta.Name)
	}
	if request.DryRun {
		defer tx.rollbackTo(tx.savepoint())
	}
	order, err := tx.admissionOrder(request.File.Jobs)
	if err != nil {
		return nil, err
	}
	changes, charged := make([]*api.JobChange, len(request.File.Jobs)), charges{}
	for _, place := range order {
		spec := request.File.Jobs[place]
		if err := tx.MayActFor(tx.actor, spec.Owner); err != nil {
			return nil, err
		}
		spec, err := tx.pinSecrets(spec)
		if err != nil {
			return nil, err
		}
		charged.note(tx.Cell, spec)
		change, err := tx.admitInTurn(spec, request.Source, charged)
		if err == nil && change.Action != api.JobChange_UNCHANGED {
			err = tx.checkPool(spec)
		}
		if err != nil {
			return nil, err
		}
		changes[place] = change
	}
	for _, orphan := range tx.orphans(request) {
		change := &api.JobChange{Name: orphan.Name, Action: api.JobChange_ORPHAN, Version: orphan.Version, Before: liveSpec(orphan)}
		if request.Prune {
			change.Action, change.Disrupted = api.JobChange_PRUNE, orphan.LiveTasks()+tx.tasksInside(orphan)+tx.tasksOfRuns(orphan)
			tx.stopJob(orphan, "its file no longer defines the job")
		}
		changes = append(changes, change)
	}
	if err := cmp.Or(tx.checkAllocs(request.File.Jobs), tx.checkWriters(request.File.Jobs), tx.checkQuota(charged)); err != nil {
		return nil, err
	}
	if request.DryRun {
		return changes, nil
	}
	for _, change := range changes {
		change.Before, change.After = nil, nil
		if err := checkConsent(request, change); err != nil {
			return nil, err
		}
	}
	for _, spec := range request.File.Jobs {
		tx.matchJob(tx.jobsByName[spec.JobName()])
	}
	return changes, nil
}

func checkConsent(request *api.SubmitRequest, change *api.JobChange) error {
	switch {
	case change.Action == api.JobChange_REPLACE && !request.Replace:
		return status.Errorf(codes.FailedPrecondition, "%s has changed and is still running: wait for it, or use --replace to stop it and start anew", change.Name)
	case change.Disrupted > 0 && !request.AllowDisruption:
		return status.Errorf(codes.FailedPrecondition, "this would stop or restart %s of %s: confirm it with --yes", cell.Count(change.Disrupted, "task"), change.Name)
	}
	return nil
}

func (tx *Tx) admit(spec *cell.JobSpec, source string, charged charges) (*api.JobChange, error) {
	job := tx.jobsByName[spec.JobName()]
	if concernsCron(job, spec) {
		return tx.admitCron(job, spec, source)
	}
	change := &api.JobChange{Name: spec.JobName()}
	if job != nil && !job.Stopped {
		change.Before = liveSpec(job)
	}
	switch {
	case job == nil || job.Stopped:
		change.Action = api.JobChange_CREATE
		charged.discount(job)
		job = tx.startRun(job, spec, source)
	case proto.Equal(job.Spec, spec):
		if source != "" && source != job.Source {
			tx.updateJob(job, func(record *cell.Job) { record.Source = source })
		}
	case !job.Active():
		change.Action = api.JobChange_RERUN
		tx.startRun(job, spec, source)
	case job.Spec.Kind != spec.Kind:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is running as %s(): take it down before you define it with %s()",
			job.Name, job.Spec.Kind.Word(), spec.Kind.Word())
	case job.Spec.EveryMachine != spec.EveryMachine:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is running: take it down before you change its every_machine", job.Name)
	case job.IsBatch():
		change.Action, change.Disrupted = api.JobChange_REPLACE, job.LiveTasks()
		charged.discount(job)
		tx.stopTasksFrom(job, 0, "the job was replaced")
		tx.startRun(job, spec, source)
	default:
		change.Action, change.Disrupted = api.JobChange_UPDATE, tx.updateService(job, spec, source, 0)
	}
	change.After, change.Version = liveSpec(job), job.Version
	return change, nil
}

// startRun makes every task of the job pending, with no past. The job may be nil.
func (tx *Tx) startRun(job *Job, spec *cell.JobSpec, source string) *Job {
	record := &cell.Job{Name: spec.JobName(), Version: 1, Replicas: spec.GetReplicas(), Source: source}
	if job == nil {
		record.Id = tx.newID()
	} else {
		record.Id, record.Version = job.Id, job.Version+1
	}
	record.FirstVersion, record.RunnableVersion = record.Version, record.Version
	if spec.Kind != cell.JobSpec_BATCH {
		tx.keep(record, 0)
	}
	return tx.putVersion(record, spec)
}

// updateService returns how many tasks the update stops or will restart. If it is a rollback, restores is the version that the spec is from.
func (tx *Tx) updateService(job *Job, spec *cell.JobSpec, source string, restores uint32) uint32 {
	record, live := proto.CloneOf(job.Job), job.LiveTasks()+tx.tasksInside(job)
	record.Version++
	record.Source = cmp.Or(source, record.Source)
	if record.Replicas, record.Vacant = resized(job.Replicas, job.Vacant, replicasAfter(job, spec)); record.Replicas != job.Replicas {
		tx.stopTasksFrom(job, record.Replicas, "the job was scaled down")
		tx.rebind(job, record.Replicas)
	}
	stopped := live - job.LiveTasks() - tx.tasksInside(job)
	seen := !proto.Equal(job.Spec.AsTasksSeeIt(), spec.AsTasksSeeIt())
	if seen {
		record.RunnableVersion, record.Equivalents, record.Rollout = record.Version, tx.equivalents(job, spec), tx.rolloutOf(job, restores)
	}
	tx.keep(record, restores)
	if tx.putVersion(record, spec); !seen {
		return stopped
	}
	if tx.callOffReplacements(job); job.Placed.Outdated == 0 {
		return stopped
	}
	return stopped + min(uint32(job.Placed.Outdated-tx.resizableNow(job)), job.LiveTasks()) + tx.tasksInside(job)
}

func (tx *Tx) putVersion(record *cell.Job, spec *cell.JobSpec) *Job {
	record.SubmittedMs, record.ChangedBy = tx.now, cmp.Or(tx.actor, record.ChangedBy)
	var keptBefore []uint32
	var unmet int
	changed := &cell.Differences{}
	if job := tx.jobs[record.Id]; job != nil {
		changed = spec.DifferencesFrom(job.Spec)
		keptBefore, unmet = keptNumbers(job.Job), max(job.Shortfall(), 0)
		tx.releaseHolds(job)
		tx.dropResults(job)
	}
	version := &cell.Version{JobId: record.Id, Number: record.Version, Spec: spec}
	if tx.restored() {
		version.Incarnation = tx.meta.Incarnation
	}
	tx.put(versionRecord(version))
	tx.put(jobRecord(record))
	job := tx.jobs[record.Id]
	for _, number := range keptBefore {
		tx.dropUnusedVersion(job, number)
	}
	tx.reconsiderReplacements(job)
	tx.reconsiderLost(job)
	// Machines that already go without for want of quota must not keep a version out.
	short := job.Shortfall()
	tx.resize(job, short-min(unmet, max(short, 0)))
	size := cell.Count(job.Size(), "task")
	if job.IsCron() {
		size = "on the schedule " + spec.Cron.Expression
	}
	var origin string
	if restores := keptVersion(record, record.Version).GetRestores(); restores != 0 {
		origin = fmt.Sprintf(", rolling back to version %d", restores)
	}
	if changed.Names != nil {
		origin += "; changed " + changed.String()
	}
	tx.log(&cell.Event{Kind: "submitted", Job: job.Name, Changed: changed.Names, Message: fmt.Sprintf("version %d, %s%s", job.Version, size, origin)})
	return job
}

func (tx *Tx) orphans(request *api.SubmitRequest) []*Job {
	siblings := tx.bySource[request.Source]
	if len(siblings) == 0 {
		return nil
	}
	defined, owners := map[string]bool{}, map[string]bool{tx.actor: len(request.File.Jobs) == 0 && tx.MayActFor(tx.actor, tx.actor) == nil}
	for _, spec := range request.File.Jobs {
		defined[spec.JobName()], owners[spec.Owner] = true, true
	}
	orphans := jobSet{}
	for job := range siblings {
		swap(&orphans, job, struct{}{}, !defined[job.Name] && owners[job.Spec.Owner])
	}
	return orphans.sorted()
}

// liveSpec returns the job's spec with its live count.
func liveSpec(job *Job) *cell.JobSpec {
	if job.Size() == job.Spec.GetReplicas() || job.IsCron() {
		return job.Spec
	}
	spec := proto.CloneOf(job.Spec)
	spec.Replicas = new(job.Size())
	return spec
}
