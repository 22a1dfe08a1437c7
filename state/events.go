package state

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

func (tx *Tx) log(event *cell.Event) {
	event.AtMs, event.Actor = tx.now, cmp.Or(tx.actor, event.Actor)
	tx.changes.Events = append(tx.changes.Events, event)
}

// Note records an event that goes with no change to the cell.
func (tx *Tx) Note(event *cell.Event) { tx.log(event) }

func (tx *Tx) logJob(kind string, job *Job, format string, args ...any) {
	tx.log(&cell.Event{Kind: kind, Job: job.Name, Message: fmt.Sprintf(format, args...)})
}

// logStop says that a placement is on its way out.
func (tx *Tx) logStop(kind string, p *cell.Placement, why cell.Stop) {
	tx.log(&cell.Event{Kind: kind, Job: tx.jobs[p.JobId].Name, Index: &p.Index, Machine: p.Machine, Message: why.Reason, Cause: why.Cause, CausedBy: why.By})
}

func (tx *Tx) logEnd(job *Job, ended *cell.Placement) {
	exit := ended.Progress.Exit
	event := &cell.Event{Kind: endKind(exit), Job: job.Name, Index: &ended.Index, Machine: ended.Machine, Message: EndReason(ended), Cause: exit.CauseWord(), Ended: ended}
	if exit.GetCause() == cell.Exit_STOPPED && ended.StopCause != "" {
		event.Cause, event.CausedBy = ended.StopCause, ended.StoppedBy
	}
	tx.log(event)
}

// logToken keeps the id to admins, as the list of tokens does.
func (tx *Tx) logToken(verb string, token *Token) {
	var user string
	if token.User != "" {
		user = " for " + token.User
	}
	tx.log(&cell.Event{Kind: "token", Message: verb + " a token of the kind " + token.Kind + user, PrivateMessage: verb + " " + token.Kind + " token " + token.Id + user})
}

// Audited runs a user's command. If that changes the cell and has no event of its own, it gets one that names the call.
func (tx *Tx) Audited(call string, command func(*Tx) error) error {
	start := tx.savepoint()
	err := command(tx)
	if end := tx.savepoint(); err == nil && end.records > start.records && end.events == start.events {
		tx.log(&cell.Event{Kind: "called", Message: call})
	}
	return err
}

// SetHistoryFloors says which events every master is to forget.
func (tx *Tx) SetHistoryFloors(floors []uint64) {
	meta := proto.CloneOf(tx.meta)
	meta.HistoryFloors = floors
	tx.put(meta.record())
}
