package borgmaster

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/link"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

type (
	execCaller = grpc.BidiStreamingServer[api.ExecRequest, api.ExecReply]
	execCallee = grpc.BidiStreamingClient[api.ExecRequest, api.ExecReply]
)

func (userAPI) Exec(caller execCaller) error {
	ctx := caller.Context()
	c := callOf(ctx)
	start, err := awaitExecStart(caller)
	if err != nil {
		return err
	}
	event, err := c.admitExec(ctx, start)
	if err != nil {
		return err
	}
	// First, so that no command runs of which the cell has no record.
	if err := c.recordEvent(ctx, event); err != nil {
		return err
	}
	callee, err := c.openExec(ctx, start.Machine)
	if err == nil {
		err = relayExec(start, caller, callee)
	}
	// Not UNAVAILABLE, which would tell the caller to look for another master.
	if code := status.Code(err); ctx.Err() == nil && (code == codes.Unavailable || code == codes.Canceled) {
		return status.Errorf(codes.Aborted, "%s is on %s, which is out of reach: %s", cell.TaskName(event.Job, *event.Index), start.Machine, link.Cause(err))
	}
	return err
}

func awaitExecStart(caller execCaller) (*api.ExecStart, error) {
	// Recv does not heed the guard, which must be able to end the call.
	var first *api.ExecRequest
	received := make(chan error, 1)
	go func() {
		var err error
		first, err = caller.Recv()
		received <- err
	}()
	select {
	case <-caller.Context().Done():
		return nil, context.Cause(caller.Context())
	case err := <-received:
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	if first.GetStart() == nil {
		return nil, status.Error(codes.InvalidArgument, "the first message must name a task and a command")
	}
	return first.Start, nil
}

// admitExec points start at the task's placement, and returns the event that records it.
func (c call) admitExec(ctx context.Context, start *api.ExecStart) (*cell.Event, error) {
	name, err := c.parseName(start.Task)
	if err == nil {
		err = c.mayActFor(name.Owner)
	}
	if err != nil {
		return nil, err
	}
	if err := cell.CheckArgv(start.Argv); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	var p *cell.Placement
	if _, err = c.read(ctx, func(view *state.Cell) (err error) {
		p, err = runningPlacement(view, name)
		return err
	}); err != nil {
		return nil, err
	}
	start.Machine, start.PlacementId = p.Machine, p.Id
	return &cell.Event{Kind: execEvent, Job: name.JobName(), Index: new(p.Index), Machine: p.Machine, Actor: c.who.Name, Message: views.Exec(start)}, nil
}

func runningPlacement(view *state.Cell, name cell.Name) (*cell.Placement, error) {
	if job := view.JobNamed(name.JobName()); job != nil && job.IsCron() {
		if runs := view.LiveRuns(job); len(runs) > 0 {
			return nil, status.Errorf(codes.InvalidArgument, "%s is a cron job: name a task of one of its runs, as in %s", job.Name, cell.TaskName(runs[len(runs)-1].Name, name.Index))
		}
		return nil, status.Errorf(codes.FailedPrecondition, "%s is a cron job, and none of its runs is going", job.Name)
	}
	tasks, err := findTasks(view, name)
	if err != nil {
		return nil, err
	}
	job, task := view.JobNamed(tasks.job), cell.TaskName(tasks.job, tasks.first)
	switch p := job.Placement(tasks.first); {
	case job.Spec.Kind == cell.JobSpec_ALLOC_SET:
		return nil, status.Errorf(codes.InvalidArgument, "%s is an alloc set, which runs nothing: name a task inside it", job.Name)
	case tasks.end == tasks.first:
		return nil, status.Errorf(codes.FailedPrecondition, "%s has no tasks", job.Name)
	case tasks.end-tasks.first > 1:
		return nil, status.Errorf(codes.InvalidArgument, "%s has %d tasks: name one, as in %s", job.Name, tasks.end, task)
	case p.GetProgress().GetPhase() != cell.Progress_RUNNING:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is not running: its state is %s", task, views.TaskState(job, tasks.first))
	case view.Machine(p.Machine).Unreachable:
		return nil, status.Errorf(codes.FailedPrecondition, "%s is on %s, which is unreachable", task, p.Machine)
	default:
		return p, nil
	}
}

// relayExec passes messages both ways until the callee ends. That has the caller's context, and so ends when the caller goes.
func relayExec(start *api.ExecStart, caller execCaller, callee execCallee) error {
	go func() {
		request, err := &api.ExecRequest{Start: start}, error(nil)
		for err == nil && callee.Send(request) == nil { // Recv says why a Send failed.
			request, err = caller.Recv()
		}
		if errors.Is(err, io.EOF) {
			_ = callee.CloseSend()
		}
	}()
	return receiveAll(callee, caller.Send)
}
