package views

import (
	"borgcell/cell"
	"borgcell/cell/api"
)

// Event describes an event as any user may see it.
func Event(event *cell.Event) *api.EventStatus {
	subject := event.Job
	if event.Index != nil {
		subject = cell.TaskName(event.Job, *event.Index)
	}
	status := &api.EventStatus{
		Time: timestamp(event.AtMs), Kind: event.Kind, Subject: subject, Machine: event.Machine, Actor: event.Actor, Message: event.Message,
		Owner: event.Concerns(), Cause: event.Cause, CausedBy: event.CausedBy, Changed: event.Changed,
	}
	if exit := event.Ended.GetProgress().GetExit(); exit != nil {
		status.ExitCode = exit.Code
	}
	return status
}
