package borglet

import (
	"errors"
	"io"
	"os"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borglet/internal/terminal"
	"borgcell/borglet/keeper"
	"borgcell/cell"
	"borgcell/cell/api"
)

// session joins a guest to the user who runs it.
type session struct {
	*guest
	stream  api.Borglet_ExecServer
	sending sync.Mutex
	// input is the guest's terminal, if it has one, or else the pipe to its standard input.
	input      *os.File
	onTerminal bool
}

func (s *service) Exec(stream api.Borglet_ExecServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	a, start := s.agent, first.GetStart()
	if err := cell.CheckArgv(start.GetArgv()); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	key := keeper.Key{Placement: start.PlacementId}
	if err := a.ask(func() {
		if t := a.tasks[key.Placement]; t != nil {
			key = t.key()
		}
	}); err != nil {
		return status.Error(codes.Unavailable, err.Error())
	}
	end, err := (&session{guest: a.newGuest(key), stream: stream, onTerminal: start.Terminal != nil}).serve(start)
	switch {
	case errors.Is(err, errClosed):
		return status.Error(codes.Unavailable, err.Error())
	case err != nil:
		return status.Error(codes.Aborted, validText(err.Error()))
	}
	result := &api.ExecEnd{Code: end.Code}
	if end.Cause != cell.Exit_EXITED {
		result.Reason = validText(end.Reason)
	}
	return stream.Send(&api.ExecReply{End: result})
}

func (s *session) serve(start *api.ExecStart) (keeper.End, error) {
	what := keeper.Guest{Program: keeper.Program{Argv: start.Argv}, Terminal: s.onTerminal}
	if s.onTerminal && cell.CheckArgv([]string{start.TerminalType}) == nil {
		what.Env = []string{"TERM=" + start.TerminalType}
	}
	theirs, outputs, err := s.plumb(start.Terminal)
	if err != nil {
		return keeper.End{}, err
	}
	defer s.input.Close()
	s.start(what, theirs)
	ctx := s.stream.Context()
	select {
	case <-s.started:
		_ = s.send(&api.ExecReply{}) // A caller who has gone has ended the context too.
		go s.listen()
	case <-s.gone:
	case <-ctx.Done():
	}
	return s.wait(ctx, outputs)
}

// plumb returns the guest's standard files, and where the other ends of its output lead.
func (s *session) plumb(size *api.TerminalSize) (theirs [3]*os.File, outputs map[*os.File]io.Writer, err error) {
	stdout := replyWriter(func(data []byte) error { return s.send(&api.ExecReply{Stdout: data}) })
	stderr := replyWriter(func(data []byte) error { return s.send(&api.ExecReply{Stderr: data}) })
	if size != nil {
		if s.input, theirs[0], err = terminal.Open(); err == nil {
			terminal.Resize(s.input, size.Rows, size.Columns)
		}
		return [3]*os.File{theirs[0], theirs[0], theirs[0]}, map[*os.File]io.Writer{s.input: stdout}, err
	}
	var ours [3]*os.File
	var failures [3]error
	theirs[0], s.input, failures[0] = os.Pipe()
	ours[1], theirs[1], failures[1] = os.Pipe()
	ours[2], theirs[2], failures[2] = os.Pipe()
	if err = errors.Join(failures[:]...); err != nil {
		for _, file := range append(theirs[:], s.input, ours[1], ours[2]) {
			file.Close()
		}
	}
	return theirs, map[*os.File]io.Writer{ours[1]: stdout, ours[2]: stderr}, err
}

// listen ends with the call. Input that the guest no longer takes is dropped.
func (s *session) listen() {
	for {
		request, err := s.stream.Recv()
		if len(request.GetStdin()) > 0 {
			_, _ = s.input.Write(request.Stdin)
		}
		if size := request.GetResize(); size != nil && s.onTerminal {
			terminal.Resize(s.input, size.Rows, size.Columns)
		}
		if request.GetInterrupt() {
			s.agent.do(func() { s.agent.keeper.Interrupt(s.key) })
		}
		if request.GetCloseStdin() || errors.Is(err, io.EOF) {
			s.endInput()
		}
		if err != nil {
			return
		}
	}
}

func (s *session) endInput() {
	if s.onTerminal {
		terminal.EndInput(s.input)
	} else {
		s.input.Close()
	}
}

func (s *session) send(reply *api.ExecReply) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.stream.Send(reply)
}

type replyWriter func([]byte) error

func (w replyWriter) Write(data []byte) (int, error) { return len(data), w(data) }
