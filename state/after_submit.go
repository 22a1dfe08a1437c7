package state

import (
	"cmp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
)

// admissionOrder returns the places of a file's jobs, each after those that it waits for.
func (c *Cell) admissionOrder(specs []*cell.JobSpec) ([]int, error) {
	if len(specs) == 1 && len(specs[0].Bindings()) == 0 {
		return []int{0}, nil
	}
	names, places := make([]string, len(specs)), map[string]int{}
	for i, spec := range specs {
		names[i], places[spec.JobName()] = spec.JobName(), i
	}
	names, cycle := cell.InOrder(names, func(name string) *cell.JobSpec {
		if i, defined := places[name]; defined {
			return specs[i]
		} else if job := c.jobsByName[name]; job != nil && unmet(job.After) && !job.Stopped {
			return job.nextSpec()
		}
		return nil
	})
	if cycle != nil {
		return nil, status.Error(codes.InvalidArgument, "after: there would be "+cell.DescribeCycle(cycle))
	}
	var order []int
	for _, name := range names {
		if i, defined := places[name]; defined {
			order = append(order, i)
		}
	}
	return order, nil
}

func (j *Job) nextSpec() *cell.JobSpec { return cmp.Or(j.After.GetNext(), j.Spec) }

// bind ties a spec to the jobs that it names as they are now, and judges that.
func (tx *Tx) bind(spec *cell.JobSpec) (*cell.After, error) {
	after := &cell.After{Bindings: spec.Bindings(), SubmittedBy: tx.actor}
	for _, binding := range after.Bindings {
		job := tx.jobsByName[binding.Job]
		if obstacle := obstacleToWaiting(spec, binding, job); obstacle != "" {
			return nil, status.Errorf(codes.FailedPrecondition, "%s waits for %s, which %s", spec.JobName(), binding.Job, obstacle)
		}
		if binding.JobId, binding.Version = job.Id, job.Version; job.After.GetNext() != nil {
			binding.Version++
		}
	}
	tx.judge(after)
	return after, nil
}

func obstacleToWaiting(spec *cell.JobSpec, binding *cell.Binding, job *Job) string {
	switch {
	case job == nil:
		return "is neither in the file nor in the cell"
	case job.Stopped:
		return "is down: bring it up first"
	case job.IsCron():
		return "is a cron job, and never ends: name one of its runs"
	case !job.IsBatch() && binding.Until != cell.Dependency_SUCCEEDED:
		return "is not a batch job, and never ends: write its name alone, to wait until it is healthy"
	case binding.Input && len(job.Spec.Outputs) == 0:
		return "declares no outputs to take as inputs"
	}
	for _, input := range spec.Inputs {
		path := input.PathFor(0)
		switch {
		case !binding.Input || input.Job != job.Spec.Name:
		case input.SameIndex && spec.GetReplicas() > job.Replicas:
			return "has only " + cell.Count(job.Replicas, "task") + ": too few for same_index"
		case !slices.ContainsFunc(job.Spec.Outputs, func(output string) bool { return cell.Within(path, output) || cell.Within(output, path) }):
			return "has nothing at " + path + " among its outputs"
		}
	}
	return ""
}

// admitInTurn is admit for a job that may wait for others.
func (tx *Tx) admitInTurn(spec *cell.JobSpec, source string, charged charges) (*api.JobChange, error) {
	job, waits := tx.jobsByName[spec.JobName()], len(spec.After)+len(spec.Inputs) > 0
	if job != nil && job.Active() && !job.IsBatch() && !job.Waits() && (waits || job.After != nil) {
		return tx.admitNextVersion(job, spec, source, charged)
	}
	change, err := tx.admit(spec, source, charged)
	if err != nil {
		return nil, err
	}
	switch job = tx.jobsByName[spec.JobName()]; {
	case !waits:
		tx.dropWait(job)
	case change.Action == api.JobChange_UNCHANGED:
		tx.rebindUnchanged(job, change, source, charged)
	default:
		err = tx.awaitAnew(job)
	}
	return change, err
}

// awaitAnew binds a job that has yet to start, and revives it if it had given up.
func (tx *Tx) awaitAnew(job *Job) error {
	after, err := tx.bind(job.nextSpec())
	if err != nil {
		return err
	}
	if after.Next = job.After.GetNext(); after.Next != nil {
		after.SubmittedBy = job.After.SubmittedBy
	}
	if job.Halted != "" {
		tx.updateJob(job, func(record *cell.Job) { record.Halted, record.EndedMs = "", 0 })
	}
	tx.setAfter(job, after)
	return nil
}

// rebindUnchanged follows new versions of what a job is bound to. One that has started runs anew only if its inputs are new.
func (tx *Tx) rebindUnchanged(job *Job, change *api.JobChange, source string, charged charges) {
	before := job.After
	outdated := func(binding *cell.Binding) bool {
		awaited := tx.jobsByName[binding.Job]
		return awaited != nil && (binding.Input || !before.Met) && (awaited.Id != binding.JobId || awaited.Version != binding.Version)
	}
	news := slices.ContainsFunc(before.GetBindings(), outdated)
	if !news && before.GetFailure() == "" {
		return
	}
	tx.Try(func() bool {
		action, disrupted := api.JobChange_UNCHANGED, job.LiveTasks()
		if !job.Active() {
			action = api.JobChange_RERUN
		} else if before.Met {
			action = api.JobChange_REPLACE
		}
		if before.Met {
			charged.discount(job)
			tx.stopTasksFrom(job, 0, "its inputs were replaced")
			tx.startRun(job, job.Spec, cmp.Or(source, job.Source))
		}
		if tx.awaitAnew(job) != nil || !news && job.After.GetFailure() != "" {
			return false
		}
		change.Action, change.Disrupted, change.Version = action, disrupted, job.Version
		return true
	})
}

// admitNextVersion tries an update, so that what is wrong with it shows now, and keeps it back if it has to wait.
func (tx *Tx) admitNextVersion(job *Job, spec *cell.JobSpec, source string, charged charges) (*api.JobChange, error) {
	after, bindErr := tx.bind(spec)
	start := tx.savepoint()
	tx.dropWait(job)
	change, err := tx.admit(spec, source, charged)
	if err != nil || change.Action == api.JobChange_UNCHANGED {
		return change, err
	} else if bindErr != nil || after.Met {
		return change, bindErr
	} else if err := tx.checkLimits(spec, charged); err != nil {
		return nil, err
	}
	tx.rollbackTo(start)
	after.Next = spec
	tx.updateJob(job, func(record *cell.Job) { record.Source = cmp.Or(source, record.Source) })
	tx.logJob("submitted", job, "version %d, which waits for other jobs", change.Version)
	tx.setAfter(job, after)
	return change, nil
}
