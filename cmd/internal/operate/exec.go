package operate

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

// Execution is a command that has started inside a task. Its processes end with the context that started it.
type Execution struct {
	session *Session
	stream  api.Master_ExecClient
	first   *api.ExecReply
	sending sync.Mutex
}

// Exec starts a command. Only the search for a master is repeated, since the command must not run twice.
func (s *Session) Exec(ctx context.Context, start *api.ExecStart) (*Execution, error) {
	if _, err := Call(ctx, s, s.Master.Describe, &api.DescribeRequest{}); err != nil {
		return nil, err
	}
	e := &Execution{session: s}
	var err error
	if e.stream, err = s.Master.Exec(ctx); err == nil {
		e.Send(&api.ExecRequest{Start: start})
		e.first, err = e.stream.Recv()
	}
	return e, explainLoss(err)
}

// Send reports false once the command has ended or is out of reach. Wait says which.
func (e *Execution) Send(request *api.ExecRequest) bool {
	e.sending.Lock()
	defer e.sending.Unlock()
	return e.stream.Send(request) == nil
}

// Feed sends all of input, and then its end.
func (e *Execution) Feed(input io.Reader) {
	for {
		piece := make([]byte, 32<<10)
		size, err := input.Read(piece)
		if !e.Send(&api.ExecRequest{Stdin: piece[:size], CloseStdin: err != nil}) || err != nil {
			return
		}
	}
}

// Wait writes the command's output until it ends.
func (e *Execution) Wait() (*api.ExecEnd, error) {
	console := e.session.Console
	reply := e.first
	for reply.End == nil {
		to, data := console.Out, reply.Stdout
		if len(reply.Stderr) > 0 {
			to, data = console.Err, reply.Stderr
		}
		var err error
		if len(data) > 0 {
			_, err = to.Write(data)
		}
		if err == nil {
			reply, err = e.stream.Recv()
		}
		if err != nil {
			return nil, explainLoss(err)
		}
	}
	return reply.End, nil
}

func explainLoss(err error) error {
	if status.Code(err) == codes.Unavailable || errors.Is(err, io.EOF) {
		cause, _ := outageCause(status.Convert(err).Message())
		return status.Error(codes.Unavailable, "lost the cell, which ends the command: "+cause)
	}
	return err
}
