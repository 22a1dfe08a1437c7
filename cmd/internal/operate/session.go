// Package operate does for a person what takes several calls to a cell:
// submitting job files, following jobs and reading their logs. borgcfg and
// `borgmaster dev` share it.
package operate

import (
	"cmp"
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
	"borgcell/cell/client"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
)

const (
	// A cell that has not answered yet is probably not there, so say so soon.
	firstContactPatience = 2500 * time.Millisecond
	// One that has is probably restarting.
	outagePatience = time.Minute
	// Masters that answer without a leader soon have one, unless too many are down.
	electionPatience = 8 * time.Second
	busyPatience     = time.Minute
	retryPause       = 100 * time.Millisecond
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

type streamMethod[Request, Reply any] = func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error)

// List gathers the items of all pages of a list, and starts again if the stream breaks.
func List[Request, Page, Item any](ctx context.Context, s *Session, method streamMethod[Request, Page], request *Request, itemsOf func(*Page) []Item) ([]Item, error) {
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
func receive[Request, Reply any](ctx context.Context, s *Session, method streamMethod[Request, Reply], request *Request, each func(*Reply) error) error {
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

func (s *Session) answered() {
	s.answers.Add(1)
	if s.lost.CompareAndSwap(true, false) {
		s.Console.Say("The cell answers again.")
	}
}

// persist repeats attempt while the cell is busy or out of reach, until patience runs out.
func (s *Session) persist(ctx context.Context, attempt func() error) error {
	backoff := client.Backoff{Patience: busyPatience}
	for {
		err := s.outlastOutage(ctx, attempt)
		if _, busy := api.RetryAfter(err); !busy {
			return err
		}
		if s.slowed.CompareAndSwap(false, true) {
			s.Console.Say("The cell is busy: %s. Trying again for up to %s.", exit.Message(err), console.Span(busyPatience))
		}
		if !backoff.Wait(ctx, err) {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
}

// outlastOutage repeats attempt until it ends in anything but UNAVAILABLE, or patience runs out.
func (s *Session) outlastOutage(ctx context.Context, attempt func() error) error {
	outageBegan := time.Now()
	var leaderless string
	var leaderlessAt time.Time
	for first := true; ; first = false {
		began, answers := time.Now(), s.answers.Load()
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if status.Code(err) != codes.Unavailable {
			if err == nil {
				s.answered()
			}
			return err
		}
		cause, lasting := outageCause(status.Convert(err).Message())
		// A stream can be healthy and quiet: no attempt to connect takes this long.
		wasConnected := time.Since(began) > api.KeepaliveTimeout
		patience := firstContactPatience
		if s.answers.Load() > 0 || wasConnected {
			patience = outagePatience
			if first || wasConnected || s.answers.Load() != answers {
				outageBegan = time.Now()
			}
		}
		// A master that says why it cannot answer explains more than the others that are then tried in vain.
		if cause == api.NoMajority || cause == api.ChangingLeader || cause == api.CatchingUp {
			leaderless, leaderlessAt = cause, time.Now()
		}
		if time.Since(leaderlessAt) < firstContactPatience {
			cause, patience = leaderless, max(patience, electionPatience)
		}
		unreachable := exit.Errorf(exit.Unreachable, "cannot reach the cell%s: %s", s.where(), cause)
		if lasting || time.Since(outageBegan) > patience {
			return unreachable
		}
		if patience == outagePatience && s.lost.CompareAndSwap(false, true) {
			s.Console.Say("Lost the cell%s: %s. Trying again for up to %s; running tasks are not affected.", s.where(), cause, console.Span(patience))
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			if patience != outagePatience && exit.Code(context.Cause(ctx)) == exit.TimedOut {
				return unreachable
			}
			return context.Cause(ctx)
		}
	}
}

func (s *Session) where() string {
	if len(s.Addresses) == 0 {
		return ""
	}
	return " at " + strings.Join(s.Addresses, ", ")
}

// outageCause puts gRPC's account of a failed connection in plain words, and
// says whether trying again is pointless. gRPC keeps only the text of the cause.
func outageCause(message string) (cause string, lasting bool) {
	for _, known := range []struct {
		sign, cause string
		lasting     bool
	}{
		{"unknown authority", "the master there belongs to another cell than your credentials", true},
		{"another cell than the token", "the master there belongs to another cell than the token", true},
		{"expired or is not yet valid", "its certificate is not valid at this time: check this computer's clock", true},
		{"remote error: tls", "the master there does not accept your credentials", true},
		{"x509:", "what answers there is not a master of this cell", true},
		{"does not look like a TLS handshake", "what answers there is not a borgmaster", true},
		{"refused", "connection refused (is the borgmaster running?)", false},
		{"no such host", "no such host", false},
		{"deadline exceeded", "it does not answer", false},
		{"i/o timeout", "it does not answer", false},
		{"keepalive ping failed", "it stopped answering", false},
		{"error reading from server", "the connection broke", false},
		{"connection reset", "the connection broke", false},
		{"handshake failed: EOF", "the connection broke", false},
		{"transport is closing", "the connection broke", false},
	} {
		if strings.Contains(message, known.sign) {
			return known.cause, known.lasting
		}
	}
	return strings.TrimSuffix(message, "."), false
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
