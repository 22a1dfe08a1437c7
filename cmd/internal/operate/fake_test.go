package operate

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/exit"
)

var errOutage = status.Error(codes.Unavailable, "connection refused")

// A step is one thing that a scripted stream does, after a pause on synctest's clock.
type step[T any] struct {
	pause time.Duration
	reply *T
	err   error
}

// A script is played by one stream after another. At its end the last error repeats, or the stream goes quiet.
type script[T any] struct{ steps []step[T] }

type scriptedStream[T any] struct {
	grpc.ClientStream
	*script[T]
	ctx context.Context
}

func (s scriptedStream[T]) Recv() (*T, error) {
	if len(s.steps) == 0 {
		<-s.ctx.Done()
		return nil, s.ctx.Err()
	}
	next := s.steps[0]
	if len(s.steps) > 1 || next.err == nil {
		s.steps = s.steps[1:]
	}
	select {
	case <-time.After(next.pause):
		return next.reply, next.err
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	}
}

type fakeMaster struct {
	api.MasterClient
	job         *api.JobStatus
	watch       script[api.JobPage]
	logs        script[api.LogsReply]
	logRequests []*api.LogsRequest
	plan        []*api.JobChange
	// submitted holds the requests that were not dry runs. The first few lose their reply.
	submitted   []*api.SubmitRequest
	lostReplies int
}

func (m *fakeMaster) Describe(context.Context, *api.DescribeRequest, ...grpc.CallOption) (*api.DescribeReply, error) {
	return &api.DescribeReply{Cell: "test", User: "ann"}, nil
}

func (m *fakeMaster) Submit(_ context.Context, request *api.SubmitRequest, _ ...grpc.CallOption) (*api.SubmitReply, error) {
	if !request.DryRun {
		if m.submitted = append(m.submitted, request); len(m.submitted) <= m.lostReplies {
			return nil, errOutage
		}
	}
	return &api.SubmitReply{Changes: m.plan}, nil
}

func (m *fakeMaster) ListJobs(ctx context.Context, _ *api.ListRequest, _ ...grpc.CallOption) (grpc.ServerStreamingClient[api.JobPage], error) {
	return scriptedStream[api.JobPage]{ctx: ctx, script: &script[api.JobPage]{[]step[api.JobPage]{page(0, m.job), {err: io.EOF}}}}, nil
}

func (m *fakeMaster) WatchJobs(ctx context.Context, _ *api.WatchJobsRequest, _ ...grpc.CallOption) (grpc.ServerStreamingClient[api.JobPage], error) {
	return scriptedStream[api.JobPage]{ctx: ctx, script: &m.watch}, nil
}

func (m *fakeMaster) Logs(ctx context.Context, request *api.LogsRequest, _ ...grpc.CallOption) (grpc.ServerStreamingClient[api.LogsReply], error) {
	m.logRequests = append(m.logRequests, request)
	return scriptedStream[api.LogsReply]{ctx: ctx, script: &m.logs}, nil
}

func (m *fakeMaster) Why(context.Context, *api.WhyRequest, ...grpc.CallOption) (*api.Explanation, error) {
	return &api.Explanation{Pending: 1, Summary: "No machine has room."}, nil
}

func page(pause time.Duration, jobs ...*api.JobStatus) step[api.JobPage] {
	return step[api.JobPage]{pause: pause, reply: &api.JobPage{Jobs: jobs}}
}

type rig struct {
	*Session
	stdout, stderr strings.Builder
	began          time.Time
}

func newRig(master *fakeMaster) *rig {
	r := &rig{began: time.Now()}
	r.Session = &Session{Master: master, Console: console.New(&r.stdout, &r.stderr), Addresses: []string{"m:7700"}}
	return r
}

// expect checks a command's exit status, and that it said each of some things once.
func (r *rig) expect(t *testing.T, err error, code int, said ...string) {
	t.Helper()
	if got := exit.Report(&r.stderr, "borgcfg", err); got != code {
		t.Errorf("exit status %d, want %d, after:\n%s", got, code, &r.stderr)
	}
	for _, text := range said {
		if strings.Count(r.stderr.String(), text) != 1 {
			t.Errorf("want %q once in:\n%s", text, &r.stderr)
		}
	}
}

func (r *rig) expectTook(t *testing.T, want time.Duration) {
	t.Helper()
	if took := time.Since(r.began); took < want || took > want+3*progressInterval {
		t.Errorf("took %s, want %s", took, want)
	}
}
