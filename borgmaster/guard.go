package borgmaster

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// call is a request that has passed the guard. Handlers reach the cell only through one.
type call struct {
	*term
	who identity.Identity
}

type callKey struct{}

func callOf(ctx context.Context) call { return ctx.Value(callKey{}).(call) }

// guard authenticates a request, and ends it with the term.
func (m *Master) guard(ctx context.Context, method string, handle func(context.Context) error) error {
	t := m.term.Load()
	if t == nil {
		return errNotLeading
	}
	who := identity.Caller(ctx)
	if err := t.admit(who, method); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, callKey{}, call{t, who}))
	defer cancel(nil)
	defer context.AfterFunc(t.over, func() { cancel(errNotLeading) })()
	err := handle(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errNotLeading) {
		return errNotLeading
	}
	return err
}

func (t *term) admit(who identity.Identity, method string) error {
	kind := identity.User
	switch {
	case method == api.Enrolment_Certify_FullMethodName:
		return nil // It checks its token.
	case method == api.Enrolment_Register_FullMethodName && who.Kind == identity.Machine:
		return nil // Likewise, for a machine that is new.
	case strings.HasPrefix(method, "/"+api.Enrolment_ServiceDesc.ServiceName+"/"):
		kind = identity.Machine
	}
	if who.Kind != kind {
		return status.Errorf(codes.Unauthenticated, "this call needs the credentials of a %s of the cell", kind)
	}
	var honoured bool
	t.view.Read(func(c *state.Cell) { honoured = c.Honours(who) })
	if !honoured {
		return status.Errorf(codes.Unauthenticated, "the cell no longer accepts these credentials of %s", who.Name)
	}
	return nil
}

func (m *Master) guardUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	err = m.guard(ctx, info.FullMethod, func(ctx context.Context) (err error) {
		reply, err = handler(ctx, request)
		return err
	})
	return reply, err
}

func (m *Master) guardStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return m.guard(stream.Context(), info.FullMethod, func(ctx context.Context) error { return handler(server, guardedStream{stream, ctx}) })
}

type guardedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s guardedStream) Context() context.Context { return s.ctx }

// write runs a user's command, which fills in reply, at most once for a request id.
func (c call) write(ctx context.Context, requestID string, reply proto.Message, command func(*state.Tx) error) error {
	return c.do(ctx, c.who.Name, func(tx *state.Tx) error {
		return tx.Once(requestID, reply, func() error { return command(tx) })
	})
}

// parseName reads the name of a job or a task, whose owner defaults to the caller.
func (c call) parseName(text string) (cell.Name, error) {
	name, err := cell.ParseName(text, c.who.Name)
	if err != nil {
		return name, status.Error(codes.InvalidArgument, err.Error())
	}
	return name, nil
}

// jobNames returns full names, and refuses that of a task.
func (c call) jobNames(texts ...string) ([]string, error) {
	var jobs []string
	for _, text := range texts {
		name, err := c.parseName(text)
		if err != nil {
			return nil, err
		}
		if name.IsTask {
			return nil, status.Errorf(codes.InvalidArgument, "%s is a task: name its job, %s", text, name.JobName())
		}
		jobs = append(jobs, name.JobName())
	}
	return jobs, nil
}
