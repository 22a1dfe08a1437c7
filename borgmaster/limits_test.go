package borgmaster

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/gateway"
	"borgcell/borgmaster/throttle"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/state"
)

func wantShed(t *testing.T, err error, text string) {
	t.Helper()
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, and wanted a refusal with %q", err, text)
	}
}

// dialOnce returns a client that does not back off.
func dialOnce(t *testing.T, m *Master, config *tls.Config) api.MasterClient {
	connection, err := client.DialOne(m.Address(), config)
	check(t, err)
	t.Cleanup(func() { check(t, connection.Close()) })
	return api.NewMasterClient(connection)
}

func adminTLS(t *testing.T, m *Master) *tls.Config {
	credentials, err := identity.LoadCredentials(m.AdminFile())
	check(t, err)
	keyring, err := credentials.Keyring()
	check(t, err)
	return keyring.ToMaster()
}

func firstPage(ctx context.Context, master api.MasterClient) error {
	watch, err := master.WatchJobs(ctx, &api.WatchJobsRequest{})
	if err == nil {
		_, err = watch.Recv()
	}
	return err
}

func TestAUsersStreamsAreLimitedByEveryWayIn(t *testing.T) {
	m, ctx := startMaster(t), t.Context()
	admin := dialOnce(t, m, adminTLS(t, m))
	others := m.limits.users.Open(accountOf(adminOf(t, m)))
	check(t, others.Take(throttle.Streams, userStreams-1))
	check(t, firstPage(ctx, admin))
	wantShed(t, firstPage(ctx, admin), "the user admin is at the limit of 4096 open streams")
	wantShed(t, firstPage(ctx, api.NewMasterClient(m.connectionAs(adminOf(t, m)))), "4096 open streams")

	_, err := admin.Describe(ctx, &api.DescribeRequest{})
	check(t, err)
	list, err := admin.ListUsers(ctx, &api.ListRequest{})
	check(t, err)
	_, err = list.Recv()
	check(t, err)
	others.Close()
	check(t, firstPage(ctx, admin))
}

func TestCallsThatPileUpBehindACommitAreShedAndTheClientComesBack(t *testing.T) {
	m, ctx := startMaster(t), t.Context()
	stuck, unstick := make(chan struct{}), make(chan struct{})
	var calls errgroup.Group
	calls.Go(func() error {
		return m.replica.Load().term.Load().do(ctx, "", func(*state.Tx) error {
			close(stuck)
			<-unstick
			return nil
		})
	})
	<-stuck
	hasty, outcomes := dialOnce(t, m, adminTLS(t, m)), make(chan error, userCalls+1)
	for range userCalls + 1 {
		go func() {
			_, err := hasty.Stop(ctx, &api.StopRequest{})
			outcomes <- err
		}()
	}
	wantShed(t, <-outcomes, "the user admin is at the limit of 1024 calls in progress")

	refused := make(chan struct{})
	var once sync.Once
	patient, err := client.Dial([]string{m.Address()}, adminTLS(t, m), grpc.WithStatsHandler(onEnd(func() { once.Do(func() { close(refused) }) })))
	check(t, err)
	defer patient.Close()
	calls.Go(func() error {
		_, err := api.NewMasterClient(patient).Stop(ctx, &api.StopRequest{})
		return err
	})
	<-refused
	close(unstick)
	check(t, calls.Wait())
	for range userCalls {
		check(t, <-outcomes)
	}
}

// onEnd is called as each attempt at a call ends.
type onEnd func()

func (onEnd) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (onEnd) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (onEnd) HandleConn(context.Context, stats.ConnStats)                       {}
func (ended onEnd) HandleRPC(_ context.Context, event stats.RPCStats) {
	if _, ok := event.(*stats.End); ok {
		ended()
	}
}

func TestAStrangersLargeRequestIsRefusedWhileItArrives(t *testing.T) {
	m, ctx := startMaster(t), t.Context()
	config := adminTLS(t, m)
	config.GetClientCertificate = nil
	stranger := dialOnce(t, m, config)
	_, err := stranger.Login(ctx, &api.LoginRequest{Token: strings.Repeat("x", 20<<20)})
	wantShed(t, err, "the address 127.0.0.1, with no credentials, is at the limit of 1MiB of requests in progress")
	if _, whileArriving := api.RetryAfter(err); !whileArriving {
		t.Error("it was read to its end")
	}
	_, err = stranger.Describe(ctx, &api.DescribeRequest{})
	wantCode(t, err, codes.Unauthenticated)
}

func TestTheMasterHoldsAFileToTheSizeThatBorgcfgDoes(t *testing.T) {
	m := startMaster(t)
	file := &api.JobFile{Jobs: []*cell.JobSpec{{Shell: strings.Repeat("x", int(cell.MaxFileSpecSize))}}}
	_, err := dialOnce(t, m, adminTLS(t, m)).Submit(t.Context(), &api.SubmitRequest{File: file})
	if wantCode(t, err, codes.InvalidArgument); !strings.Contains(err.Error(), "12MiB together") {
		t.Error(err)
	}
}

func TestASmallRequestThatWouldFillMemoryIsNotDecoded(t *testing.T) {
	m := startMaster(t)
	submit := func(config *tls.Config, jobs int) error {
		file := &api.JobFile{Jobs: slices.Repeat([]*cell.JobSpec{{}}, jobs)}
		_, err := dialOnce(t, m, config).Submit(t.Context(), &api.SubmitRequest{File: file})
		return err
	}
	err := submit(adminTLS(t, m), gateway.MaxObjects+1)
	if wantCode(t, err, codes.InvalidArgument); !strings.Contains(err.Error(), "250000 objects") {
		t.Error(err)
	}
	stranger := adminTLS(t, m)
	stranger.GetClientCertificate = nil
	wantShed(t, submit(stranger, int(strangerBytes/objectSize)), "1MiB of requests in progress")
}

func TestHTTPBodiesAreRefusedBeforeTheyAreRead(t *testing.T) {
	l := newLimits(prometheus.NewRegistry())
	post := func(length int64, handle func()) *httptest.ResponseRecorder {
		request, reply := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
		request.ContentLength = length
		l.limitHTTP(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handle() })).ServeHTTP(reply, request)
		return reply
	}
	unreached := func() { t.Error("it was let in") }
	if reply := post(api.MaxMessageSize+1, unreached); reply.Code != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d %s", reply.Code, reply.Body)
	}
	var third *httptest.ResponseRecorder
	post(api.MaxMessageSize, func() { post(api.MaxMessageSize, func() { third = post(1, unreached) }) })
	if third.Code != http.StatusTooManyRequests || third.Header().Get("Retry-After") != "1" || !strings.Contains(third.Body.String(), "64MiB of requests") {
		t.Errorf("got %d %s", third.Code, third.Body)
	}
	if reply := post(1, func() {}); reply.Code != http.StatusOK {
		t.Errorf("afterwards, got %d %s", reply.Code, reply.Body)
	}
}
