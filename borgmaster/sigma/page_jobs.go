package sigma

import (
	"fmt"

	"borgcell/cell/api"
)

const (
	recentEvents = 12
	tasksPerPage = 20
)

func jobsPage(v *visit) (page, error) {
	where := filter{}.and("name.contains(?)", v.param("name")).and("owner == ?", v.param("owner")).and("kind == ?", v.param("kind")).and("band == ?", v.param("band"))
	if state := v.param("state"); state == "pending" { // A job that runs may have such tasks too.
		where = append(where, "tasks.pending > 0")
	} else {
		where = where.and("state == ?", state)
	}
	return page{Template: "jobs", Title: "Jobs", Tab: "jobs", Content: struct {
		Where string
		Jobs  *part[listing[*api.JobStatus]]
	}{where.String(), loadList[api.JobStatus](v, v.paged(&api.QueryRequest{Kind: "jobs", Where: where.String(), Sort: v.param("sort"), Count: true}))}}, nil
}

func (v *visit) jobName() string { return v.PathValue("owner") + "/" + v.PathValue("job") }

func (v *visit) loadWhy() *part[*api.Explanation] {
	return load(v, func() (*api.Explanation, error) { return v.master.Why(v.ctx, &api.WhyRequest{Job: v.jobName()}) })
}

// A logPanel is filled by the browser.
type logPanel struct {
	URL string
	// Several is set if each line needs its task's index.
	Several bool
	// Run changes when the stream would miss tasks, and must be opened again.
	Run string
}

func jobPage(v *visit) (page, error) {
	name := v.jobName()
	job := loadOne[api.JobStatus](v, "jobs", name)
	content := struct {
		Job    *api.JobStatus
		Why    *part[*api.Explanation]
		Tasks  *part[listing[*api.TaskStatus]]
		Usage  *part[usageCharts]
		Events *part[listing[*api.EventStatus]]
		Log    logPanel
	}{
		Why: v.loadWhy(), Usage: v.loadUsage(&api.SeriesRequest{Job: name}), Events: v.loadEvents(&api.ListEventsRequest{Name: name, Limit: recentEvents}),
		Tasks: loadList[api.TaskStatus](v, v.paged(&api.QueryRequest{
			Kind: "tasks", Name: name, Where: filter{}.and("state == ?", v.param("state")).String(), Sort: v.param("sort"), Limit: tasksPerPage,
		})),
	}
	var err error
	if content.Job, err = job.await(); err == nil && content.Job.Replicas <= mostFollowed {
		content.Log = logPanel{"/logs/" + name, content.Job.Replicas > 1, fmt.Sprint(content.Job.Version, content.Job.Replicas, content.Job.Submitted.GetSeconds())}
	}
	return page{Template: "job", Title: name, Tab: "jobs", Content: content}, err
}

func taskPage(v *visit) (page, error) {
	name := v.jobName() + "/" + v.PathValue("index")
	task := loadOne[api.TaskStatus](v, "tasks", name)
	content := struct {
		Task   *api.TaskStatus
		Why    *part[*api.Explanation]
		Events *part[listing[*api.EventStatus]]
		Log    logPanel
	}{Events: v.loadEvents(&api.ListEventsRequest{Name: name, Limit: recentEvents}), Log: logPanel{URL: link("/logs/"+name, "previous", v.param("previous"))}}
	var err error
	if content.Task, err = task.await(); content.Task.GetState() == "pending" {
		content.Why = v.loadWhy()
	}
	return page{Template: "task", Title: name, Tab: "jobs", Content: content}, err
}
