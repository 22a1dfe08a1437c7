//go:build linux

package e2e_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

// everyEvent is a limit that no test reaches.
const everyEvent = 10000

func (r *rig) jobs(name string) []*api.JobStatus {
	r.t.Helper()
	stream, err := r.Client.ListJobs(r.ctx, &api.ListRequest{Name: name})
	jobs, err := testbed.Collect(stream, err, (*api.JobPage).GetJobs)
	r.check(err)
	return jobs
}

func (r *rig) tasks(name string) []*api.TaskStatus {
	r.t.Helper()
	stream, err := r.Client.ListTasks(r.ctx, &api.ListTasksRequest{Name: name})
	tasks, err := testbed.Collect(stream, err, (*api.TaskPage).GetTasks)
	r.check(err)
	return tasks
}

func (r *rig) machines(name string) []*api.MachineStatus {
	r.t.Helper()
	stream, err := r.Client.ListMachines(r.ctx, &api.ListRequest{Name: name})
	machines, err := testbed.Collect(stream, err, (*api.MachinePage).GetMachines)
	r.check(err)
	return machines
}

func (r *rig) events(name string) []*api.EventStatus {
	r.t.Helper()
	stream, err := r.Client.ListEvents(r.ctx, &api.ListEventsRequest{Name: name, Limit: everyEvent})
	events, err := testbed.Collect(stream, err, (*api.EventPage).GetEvents)
	r.check(err)
	return events
}

// wantNoChangeSince passes over a user's own login links and an admin's backups, which take no more than an empty request.
func (r *rig) wantNoChangeSince(history []*api.EventStatus) {
	r.t.Helper()
	if changes := slices.DeleteFunc(r.events("")[len(history):], func(event *api.EventStatus) bool {
		return event.Kind == "backup" && event.Actor == "admin" || event.Kind == "token" && strings.HasSuffix(event.Message, " for "+event.Actor)
	}); len(changes) > 0 {
		r.t.Errorf("the calls did this: %v", changes)
	}
}

func countKind(events []*api.EventStatus, kind string) int {
	return len(slices.DeleteFunc(slices.Clone(events), func(event *api.EventStatus) bool { return event.Kind != kind }))
}

func (r *rig) logReplies(name string) []*api.LogsReply {
	r.t.Helper()
	stream, err := r.Client.Logs(r.ctx, &api.LogsRequest{Name: name})
	replies, err := testbed.Collect(stream, err, func(reply *api.LogsReply) []*api.LogsReply { return []*api.LogsReply{reply} })
	r.check(err)
	return replies
}

// logs returns the standard output of a job's tasks by index. It waits for any machine that is not polled yet.
func (r *rig) logs(job string) map[int]string {
	r.t.Helper()
	var replies []*api.LogsReply
	r.await("the logs of "+job+" are readable", func() bool {
		replies = r.logReplies(job)
		return !slices.ContainsFunc(replies, (*api.LogsReply).GetUnreadable)
	})
	logs := map[int]string{}
	for _, reply := range replies {
		if reply.Log.GetStream() == api.LogData_STDOUT {
			logs[int(reply.Cursor.Index)] += string(reply.Log.GetData())
		}
	}
	return logs
}

func (r *rig) awaitEnd(job string) {
	r.t.Helper()
	r.await(job+" has ended", func() bool { return r.jobs(job)[0].Ended != nil })
}

// get returns an HTTP reply's status and body.
func (r *rig) get(transport *http.Transport, url, bearer string) (int, string, error) {
	defer transport.CloseIdleConnections()
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+bearer)
	}
	reply, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return 0, "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return reply.StatusCode, string(body), err
}

// wantServing checks that the very process of a task of web.borg answers on the task's port.
func (r *rig) wantServing(task *api.TaskStatus) {
	r.t.Helper()
	var body string
	// A task is running from its exec, which is before it listens.
	r.await(task.Name+" answers", func() bool {
		var err error
		_, body, err = r.get(&http.Transport{}, "http://"+net.JoinHostPort(task.Host, fmt.Sprint(task.Ports["http"])), "")
		return err == nil
	})
	index := strings.TrimPrefix(task.Name, "admin/web/")
	if want := fmt.Sprintf("job=admin/web index=%s machine=%s pid=%d\n", index, task.Machine, task.Pid); body != want {
		r.t.Errorf("%s answers %q, want %q", task.Name, body, want)
	}
}
