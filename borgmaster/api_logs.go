package borgmaster

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/link"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const (
	maxFollowedTasks = 10_000
	// A job with more tasks than this gets one notice for all that have not started.
	maxNotices = 20
	// endedLogsAtOnce bounds the reads of logs that are complete. Live ones are all followed at once.
	endedLogsAtOnce = 16
	relinkInterval  = 100 * time.Millisecond
)

// logRelay passes the logs of a job's tasks from their machines to one client.
type logRelay struct {
	call
	request *api.LogsRequest
	job     string
	reading chan struct{}

	mu     sync.Mutex
	stream api.Master_LogsServer
}

func (userAPI) Logs(request *api.LogsRequest, stream api.Master_LogsServer) error {
	ctx := stream.Context()
	c := callOf(ctx)
	var tasks taskRange
	var spec *cell.JobSpec
	name, err := c.readTasks(ctx, request.Name, func(_ cell.Name, job *state.Job, found taskRange) { tasks, spec = found, job.Spec })
	if err != nil {
		return err
	}
	if err := c.mayActFor(name.Owner); err != nil {
		return err
	}
	if err := checkLogSource(request, spec); err != nil {
		return err
	}
	if tasks.end-tasks.first > maxFollowedTasks && request.Follow {
		return status.Errorf(codes.InvalidArgument, "%s has more than %d tasks, which are too many to follow: name one, as in %s", tasks.job, maxFollowedTasks, cell.TaskName(tasks.job, 0))
	}
	cursors := map[uint32]*api.LogCursor{}
	for _, cursor := range request.After {
		cursors[cursor.Index] = cursor
	}
	relay := &logRelay{call: c, request: request, job: tasks.job, reading: make(chan struct{}, endedLogsAtOnce), stream: stream}
	group, ctx := errgroup.WithContext(ctx)
	if !request.Follow {
		group.SetLimit(1)
	}
	sumUp, unstarted := !request.Follow && tasks.end-tasks.first > maxNotices, 0
	for index := tasks.first; index < tasks.end && ctx.Err() == nil; index++ {
		if sumUp && relay.neverPlaced(index) {
			unstarted++
			continue
		}
		group.Go(func() error { return relay.task(ctx, index, cursors[index]) })
	}
	if err := group.Wait(); err != nil || unstarted == 0 {
		return err
	}
	return relay.notice(nil, false, fmt.Sprintf("%d of the tasks of %s have not started", unstarted, tasks.job))
}

func (r *logRelay) neverPlaced(index uint32) (never bool) {
	r.view.Read(func(view *state.Cell) {
		job := view.JobNamed(r.job)
		never = job != nil && job.Placement(index) == nil && job.PastOf(index) == nil && (job.Waits() || views.TaskState(job, index) == views.Pending)
	})
	return never
}

// checkLogSource refuses a sidecar or a check that the job does not have. An earlier attempt may have had any.
func checkLogSource(request *api.LogsRequest, spec *cell.JobSpec) error {
	var names []string
	hasCommandCheck := spec.Health.GetKind() == cell.HealthCheck_COMMAND
	for _, sidecar := range spec.Sidecars {
		names, hasCommandCheck = append(names, sidecar.Name), hasCommandCheck || sidecar.Ready.GetKind() == cell.HealthCheck_COMMAND
	}
	switch {
	case request.Check && (request.Follow || request.Sidecar != ""):
		return status.Error(codes.InvalidArgument, "a check's output is read by itself, and cannot be followed")
	case request.Previous:
	case request.Check && !hasCommandCheck:
		return status.Errorf(codes.NotFound, "%s has no command_check, and only that has output: what another check saw is in the task's reason", spec.JobName())
	case request.Sidecar != "" && spec.Sidecar(request.Sidecar) == nil:
		return status.Errorf(codes.NotFound, "%s has no sidecar %q: it has %s", spec.JobName(), request.Sidecar, cmp.Or(strings.Join(names, ", "), "none"))
	}
	return nil
}

func (r *logRelay) send(reply *api.LogsReply) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stream.Send(reply)
}

func (r *logRelay) notice(cursor *api.LogCursor, unreadable bool, text string) error {
	return r.send(&api.LogsReply{Cursor: cursor, Unreadable: unreadable, Log: &api.LogData{Stream: api.LogData_NOTICE, Data: []byte(text + "\n")}})
}

// task relays one task's log from cursor, or if that is nil from the launch that was asked for.
func (r *logRelay) task(ctx context.Context, index uint32, cursor *api.LogCursor) error {
	now, err := r.launchesOf(ctx, index)
	if err != nil {
		return err
	}
	if cursor == nil {
		cursor = now.latest(r.request.Previous)
	}
	if cursor == nil && (r.request.Previous || !r.request.Follow) {
		what := "has not started"
		if r.request.Previous {
			what = "has had no earlier attempt"
		}
		return r.notice(&api.LogCursor{Index: index}, false, cell.TaskName(r.job, index)+" "+what)
	}
	for {
		if p := now.placement(cursor.GetPlacementId()); p != nil {
			if err := r.launch(ctx, p, cursor); err != nil || r.request.Previous || !r.request.Follow {
				return err
			}
		}
		next := now.after(cursor)
		for next == nil && !now.mark.over {
			if now, err = r.changedLaunches(ctx, index, now.mark); err != nil {
				return err
			}
			next = now.after(cursor)
		}
		if cursor = next; next == nil {
			return nil
		}
	}
}

// launch relays the log of one launch, advancing cursor. It waits for a borglet
// that is out of reach: while following for as long as it takes, else until it counts as unreachable.
func (r *logRelay) launch(ctx context.Context, p *cell.Placement, cursor *api.LogCursor) error {
	for told := false; ; {
		err := r.copyLog(ctx, p, cursor)
		if err == nil || ctx.Err() != nil {
			return err
		}
		var gone, unreachable bool
		r.view.Read(func(view *state.Cell) {
			m := view.Machine(p.Machine)
			gone, unreachable = m == nil, m != nil && m.Unreachable
		})
		name := cell.TaskName(r.job, p.Index)
		switch code := status.Code(err); {
		case gone:
			return r.notice(cursor, true, fmt.Sprintf("the log of %s was on %s, which has been forgotten", name, p.Machine))
		case code != codes.Unavailable && code != codes.Canceled:
			return r.notice(cursor, true, fmt.Sprintf("the log of %s on %s: %s", name, p.Machine, link.Cause(err)))
		case unreachable && !told:
			if err := r.notice(cursor, !r.request.Follow, fmt.Sprintf("the log of %s is on %s, which is unreachable", name, p.Machine)); err != nil || !r.request.Follow {
				return err
			}
			told = true
		}
		if !pause(ctx, relinkInterval) {
			return context.Cause(ctx)
		}
	}
}

func (r *logRelay) copyLog(ctx context.Context, p *cell.Placement, cursor *api.LogCursor) error {
	if p.Progress.Phase == cell.Progress_ENDED {
		r.reading <- struct{}{}
		defer func() { <-r.reading }()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	source, err := r.openLog(ctx, p.Machine, &api.ReadLogRequest{
		PlacementId: p.Id, Restarts: cursor.Restarts, Follow: r.request.Follow, StdoutOffset: cursor.StdoutOffset, StderrOffset: cursor.StderrOffset,
		Sidecar: r.request.Sidecar, Check: r.request.Check, TailBytes: r.request.TailBytes,
	})
	if err != nil {
		return err
	}
	return receiveAll(source, func(data *api.LogData) error {
		switch data.Stream {
		case api.LogData_STDOUT:
			cursor.StdoutOffset = data.EndOffset
		case api.LogData_STDERR:
			cursor.StderrOffset = data.EndOffset
		}
		return r.send(&api.LogsReply{Cursor: proto.CloneOf(cursor), Log: data})
	})
}
