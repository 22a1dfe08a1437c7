package borgmaster

import (
	"cmp"
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/identity"
	"borgcell/state"
)

// call is a request that has passed the guard. Handlers reach the cell only through one.
type call struct {
	*replica
	// term is set for the methods that only the leader serves.
	term  *term
	who   identity.Identity
	needs access
	// owner is the last one that the call has acted for.
	owner *atomic.Pointer[string]
}

type callKey struct{}

func callOf(ctx context.Context) call { return ctx.Value(callKey{}).(call) }

// guard authenticates a request. It ends one that is still open when its caller loses the
// right to it, or this master can no longer give current answers. The term may be nil.
func (r *replica) guard(ctx context.Context, t *term, method string, streams bool, handle func(context.Context) error) error {
	if unguarded[method] {
		return handle(ctx)
	}
	c := call{replica: r, term: t, who: callerOf(ctx), needs: methodAccess[method], owner: &atomic.Pointer[string]{}}
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, callKey{}, c))
	defer cancel(nil)
	over := r.over
	if t != nil {
		over = t.over
	}
	defer context.AfterFunc(over, func() { cancel(errNotLeading) })()
	changed, err := c.check()
	// The leader's commit, or its read, will show that it still leads. All else, and any refusal, must be known to be current first.
	if c.needs != mastersOnly && (t == nil || err != nil) {
		if err = r.barrier(ctx); err == nil {
			changed, err = c.check()
		}
	}
	if err != nil {
		return err
	}
	if needsCertificate[method] && state.IsBearer(c.who) {
		return errNeedsCertificate
	}
	if c.needs != mastersOnly {
		_ = grpc.SetHeader(ctx, r.addressHeader()) // It fails only for a call that has ended.
		if streams {
			go c.recheck(ctx, changed, cancel)
		}
	}
	err = handle(ctx)
	if cause := context.Cause(ctx); err != nil && status.Code(cause) != codes.Unknown {
		return cmp.Or(cause, err)
	}
	return err
}

// check returns a channel that is closed when its answer might change.
func (c call) check() (changed <-chan struct{}, err error) {
	changed = c.view.AccessChanged()
	c.view.Read(func(view *state.Cell) { err = c.allowed(view) })
	return changed, err
}

func (c call) recheck(ctx context.Context, changed <-chan struct{}, refuse context.CancelCauseFunc) {
	for {
		reign, err := c.awaitLeader(ctx)
		if err == nil {
			select {
			case <-changed:
				changed, err = c.check()
			case <-reign.Over.Done():
			case <-ctx.Done():
				return
			}
		}
		if err != nil {
			refuse(err)
			return
		}
	}
}

// mayActFor is for what happens outside a command. A stream then lasts only as long as the right does.
func (c call) mayActFor(owner string) error {
	c.owner.Store(&owner)
	_, err := c.check()
	return err
}

// guardStream serves every stream here, since none of them writes.
func (m *Master) guardStream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return m.replica.Load().guard(stream.Context(), nil, info.FullMethod, true, func(ctx context.Context) error { return handler(server, guardedStream{stream, ctx}) })
}

type guardedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s guardedStream) Context() context.Context { return s.ctx }

// SendMsg sends nothing once the guard has ended the call, even for a handler that is not waiting on its context.
func (s guardedStream) SendMsg(message any) error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}
