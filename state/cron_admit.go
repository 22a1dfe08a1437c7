package state

import (
	"cmp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/quota"
)

// concernsCron reports whether a submitted spec is for admitCron. The job may be nil.
func concernsCron(job *Job, spec *cell.JobSpec) bool {
	return spec.Cron != nil || job != nil && (job.Run != nil || job.IsCron() && job.EndedMs == 0)
}

// admitCron disrupts nothing: runs finish with the spec that they began with.
func (tx *Tx) admitCron(job *Job, spec *cell.JobSpec, source string) (*api.JobChange, error) {
	change := &api.JobChange{Name: spec.JobName(), After: spec}
	switch {
	case job != nil && job.Run != nil:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is a run of the cron job %s: choose another name", job.Name, job.Run.Job)
	case spec.Cron == nil:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is a cron job: take it down before you define it without cron, or run it once with `borgcfg trigger %[1]s`", job.Name)
	case job != nil && !job.IsCron() && job.EndedMs == 0:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is still running: wait for it, or take it down, before you give it a schedule", job.Name)
	case job == nil || !job.Active():
		change.Action = api.JobChange_CREATE
		job = tx.putCron(job, spec, source)
	case !proto.Equal(job.Spec, spec):
		change.Action, change.Before = api.JobChange_UPDATE, job.Spec
		tx.putCron(job, spec, cmp.Or(source, job.Source))
	default:
		if change.Before, change.Version = spec, job.Version; source != "" && source != job.Source {
			tx.updateJob(job, func(record *cell.Job) { record.Source = source })
		}
		return change, nil
	}
	change.Version = job.Version
	return change, tx.checkRunFitsQuota(spec)
}

// putCron makes a new version. The job may be nil. Even one that was down keeps what it has fired.
func (tx *Tx) putCron(job *Job, spec *cell.JobSpec, source string) *Job {
	record := &cell.Job{Name: spec.JobName(), Version: 1, Source: source, Cron: &cell.CronState{}}
	if job == nil {
		record.Id = tx.newID()
	} else {
		if spec.Cron.Paused {
			tx.DropWaiting(job, cell.Lapse_SKIPPED, "the job was paused while it waited")
		}
		record.Id, record.Version = job.Id, job.Version+1
		proto.Merge(record.Cron, job.Cron)
	}
	if job == nil || !job.Active() || !spec.Cron.FiresLike(job.Spec.Cron) {
		record.Cron.Aim(spec.Cron, tx.now)
	}
	record.FirstVersion, record.RunnableVersion = record.Version, record.Version
	return tx.putVersion(record, spec)
}

// checkRunFitsQuota refuses at once what every firing would, even with nothing else running. Only runs are charged.
func (tx *Tx) checkRunFitsQuota(spec *cell.JobSpec) error {
	key := accountKeyOf(spec)
	if tx.Unlimited(key) || spec.Alloc != "" || spec.Cron.Paused {
		return nil
	}
	request := quota.Request{Owner: key.Owner, Band: key.Band, After: quota.Charge(spec.Resources.Amount(), spec.AtOnce(spec.GetReplicas()))}
	if refusal := quota.Admit(request, tx.quotas[key], tx.now); refusal != "" {
		return status.Errorf(codes.ResourceExhausted, "no run of %s could start: %s", spec.JobName(), refusal)
	}
	return nil
}
