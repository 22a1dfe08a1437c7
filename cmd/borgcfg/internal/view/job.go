package view

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

// TaskStatesWorstFirst orders tasks by how much they need a person's attention.
var TaskStatesWorstFirst = []string{"failed", "pending", "queued", "starting", "stopping", "running", "killed", "succeeded"}

// WorstTasks sorts tasks worst first, and returns as many as a report shows.
func WorstTasks(tasks []*api.TaskStatus) []*api.TaskStatus {
	unwell := []string{cell.HealthStarting, cell.Unhealthy}
	slices.SortStableFunc(tasks, func(a, b *api.TaskStatus) int {
		return cmp.Or(
			cmp.Compare(slices.Index(TaskStatesWorstFirst, a.State), slices.Index(TaskStatesWorstFirst, b.State)),
			cmp.Compare(slices.Index(unwell, b.Health), slices.Index(unwell, a.Health)),
			cmp.Compare(b.Attempt, a.Attempt),
		)
	})
	return tasks[:min(len(tasks), MostRows)]
}

// JobReport is the answer of `status JOB`.
type JobReport struct {
	Job   *api.JobStatus
	Tasks []*api.TaskStatus
	// Why is nil unless tasks are pending or queued, or a rollout is unfinished.
	Why    *api.Explanation
	Events []*api.EventStatus
	Sizing *api.Sizing
}

// MarshalJSON returns an object with the report's parts.
func (r *JobReport) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Job    json.Marshaler `json:"job"`
		Tasks  json.Marshaler `json:"tasks"`
		Why    json.Marshaler `json:"why"`
		Events json.Marshaler `json:"events"`
		Sizing json.Marshaler `json:"sizing"`
	}{object{r.Job}, Array(r.Tasks), object{r.Why}, Array(r.Events), object{r.Sizing}})
}

// Write writes the report for people.
func (r *JobReport) Write(w io.Writer) error {
	var p page
	job := r.Job
	p.fact("Job", "%s (%s, version %d, priority %d: %s)", job.Name, job.Kind, job.Version, job.Priority, cell.BandOf(job.Priority))
	p.fact("State", "%s", job.State)
	if job.Cron != nil {
		p.cronFacts(job.Cron)
	} else {
		p.fact("Tasks", "%s", operate.Summary(job))
	}
	if job.RunOf != "" {
		p.fact("Run of", "%s", job.RunOf)
	}
	if job.After != nil {
		p.fact("After", "it %s", operate.WaitSummary(job))
	} else if job.Halted != "" {
		p.fact("Given up", "%s (borgcfg rerun --failed %s)", job.Halted, job.Name)
	}
	if job.OutputBytes > 0 {
		p.fact("Outputs", "%s, compressed (borgcfg cp %s FOLDER)", cell.FormatSize(job.OutputBytes), job.Name)
	}
	p.rollout(job)
	if len(job.Labels) > 0 {
		p.fact("Labels", "%s", pairs(job.Labels, verbatim))
	}
	p.fact("Submitted", "%s", console.Moment(job.Submitted.AsTime()))
	if job.ChangedBy != "" {
		p.fact("Changed", "by %s", job.ChangedBy)
	}
	if job.Ended != nil {
		p.fact("Ended", "%s, after %s", console.Moment(job.Ended.AsTime()), operate.RunTime(job))
	}
	if failure := job.Failure; failure != nil {
		p.fact("Failure", "%s: %s (borgcfg logs %s)", failure.Task, failure.Reason, failure.Task)
	}
	if sizing := r.Sizing; sizing.GetTasks() > 0 {
		peak, requested := sizing.Peak.Amount(), sizing.Requested.Amount()
		p.fact("Peak", "cpu %s, ram %s, in %s", fraction(cell.CPU, peak[cell.CPU], requested[cell.CPU]),
			fraction(cell.RAM, peak[cell.RAM], requested[cell.RAM]), cell.Count(sizing.Tasks, "measured task"))
	}
	for _, sentence := range r.Sizing.GetAdvice() {
		p.fact("Advice", "%s", sentence)
	}
	switch first, last := r.keptUntil(); {
	case first.IsZero():
	case last.Before(time.Now()):
		p.fact("Kept", "the folders and logs of the finished tasks below were kept until %s", console.Moment(last))
	default:
		p.fact("Kept", "the folders and logs of finished tasks stay until %s", console.Moment(first))
	}
	p.table(firings(job.Cron), 0, "")
	p.table(Tasks(r.Tasks), int(job.Replicas)+len(withOthers(r.Tasks))-len(r.Tasks), "borgcfg get tasks "+job.Name)
	if r.Why.GetPending()+job.Tasks.GetQueued() > 0 || len(r.Why.GetRollout()) > 0 {
		p.line("")
		p.explanation(r.Why)
	}
	p.table(Events(r.Events), 0, "")
	return p.send(w)
}

// keptUntil returns when the first and the last of the finished tasks' folders go.
func (r *JobReport) keptUntil() (first, last time.Time) {
	var times []time.Time
	for _, task := range r.Tasks {
		if task.KeptUntil != nil {
			times = append(times, task.KeptUntil.AsTime())
		}
	}
	if len(times) == 0 {
		return first, last
	}
	return slices.MinFunc(times, time.Time.Compare), slices.MaxFunc(times, time.Time.Compare)
}
