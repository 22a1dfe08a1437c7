// Package operate does for a person what takes several calls to a cell:
// submitting job files, following jobs and reading their logs. borgcfg and
// `borgmaster dev` share it.
package operate

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
)

// Session is one command's dealings with a cell.
type Session struct {
	Master  api.MasterClient
	Console *console.Console
	// Addresses are where Master dials, for messages.
	Addresses []string

	// named is set once the user has been told which cell this is.
	named bool
	// answers counts the messages that have come from the cell.
	answers atomic.Uint64
	// lost is set while the user has been told of an outage.
	lost atomic.Bool
	// slowed is set once the user has been told that the cell is busy.
	slowed atomic.Bool
}

// NewRequestID returns what lets the master tell a retry from a new request.
func NewRequestID() string { return rand.Text() }

// Call makes a call, again and again if the cell is out of reach for a moment.
// A request that writes must have a request id.
func Call[Request, Reply any](ctx context.Context, s *Session, method func(context.Context, *Request, ...grpc.CallOption) (*Reply, error), request *Request) (*Reply, error) {
	var reply *Reply
	err := s.persist(ctx, func() (err error) {
		reply, err = method(ctx, request)
		return err
	})
	return reply, err
}

// Stream is a method whose answer is a stream.
type Stream[Request, Reply any] = func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error)

// List gathers the items of all pages of a list, and starts again if the stream breaks.
func List[Request, Page, Item any](ctx context.Context, s *Session, method Stream[Request, Page], request *Request, itemsOf func(*Page) []Item) ([]Item, error) {
	var items []Item
	err := s.persist(ctx, func() error {
		items = nil
		return receive(ctx, s, method, request, func(page *Page) error {
			items = append(items, itemsOf(page)...)
			return nil
		})
	})
	return items, err
}

// Jobs returns the job of that name, or all jobs for "".
func (s *Session) Jobs(ctx context.Context, name string) ([]*api.JobStatus, error) {
	return List(ctx, s, s.Master.ListJobs, &api.ListRequest{Name: name}, (*api.JobPage).GetJobs)
}

// Job returns the status of one job.
func (s *Session) Job(ctx context.Context, name string) (*api.JobStatus, error) {
	jobs, err := s.Jobs(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(jobs) != 1 {
		return nil, status.Errorf(codes.NotFound, "there is no job %s", name)
	}
	return jobs[0], nil
}

// receive passes on each message of one stream.
func receive[Request, Reply any](ctx context.Context, s *Session, method Stream[Request, Reply], request *Request, each func(*Reply) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := method(ctx, request)
	for err == nil {
		var reply *Reply
		if reply, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			s.answered()
			err = each(reply)
		}
	}
	return err
}

func (s *Session) where() string {
	if len(s.Addresses) == 0 {
		return ""
	}
	return " at " + strings.Join(s.Addresses, ", ")
}

// WithTimeout is context.WithTimeout, except that zero means no limit, and the cause has the exit status for a timeout.
func WithTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	// Not a deadline: gRPC would pass that on, and the master's own error could arrive first.
	ctx, cancel := context.WithCancelCause(ctx)
	if limit == 0 {
		return ctx, func() { cancel(nil) }
	}
	timer := time.AfterFunc(limit, func() { cancel(exit.Errorf(exit.TimedOut, "timed out after %s", console.Span(limit))) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}
