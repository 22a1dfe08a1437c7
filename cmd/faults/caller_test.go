//go:build linux

package faults_test

import (
	"context"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/testbed"
)

// route is a connection to one master, or the one that borgcfg would make.
type route struct {
	api.MasterClient
	name string
}

// routes are a user's: one for each master, and last the one that fails over by itself.
type routes []route

func dialRoutes(user *identity.Credentials, masters []*daemon) (routes, error) {
	keyring, err := user.Keyring()
	if err != nil {
		return nil, err
	}
	var all routes
	for _, master := range masters {
		connection, err := grpc.NewClient("passthrough:///"+master.address, grpc.WithNoProxy(),
			grpc.WithTransportCredentials(credentials.NewTLS(keyring.ToMaster())),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageSize)),
			// Soon enough to meet a master in its first moments.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond}, MinConnectTimeout: 10 * time.Second,
			}))
		if err != nil {
			return nil, err
		}
		all = append(all, route{api.NewMasterClient(connection), master.name})
	}
	connection, err := client.Connect(user)
	return append(all, route{api.NewMasterClient(connection), "any master"}), err
}

func requestID() string { return cryptorand.Text() }

// caller makes one call at a time. It tries its home route first, however often that has failed, and then the others.
type caller struct {
	*run
	routes routes
	home   int
	dice   *rand.Rand
	// impatient makes it give up on a call after one try.
	impatient bool
	// tries is how many the last call took, and via the route of the last of them.
	tries int
	via   string
}

func (r *run) caller(ways routes, number int) *caller {
	return &caller{run: r, routes: ways, home: number % len(ways), dice: r.random(number)}
}

// inDoubt reports whether a call that failed may yet have had its effect.
func inDoubt(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}

// lacksRoom reports a master's refusal for its full disk, which an upload may meet before the master has noticed.
func lacksRoom(err error) bool {
	message := status.Convert(err).Message()
	return strings.Contains(message, "disk is nearly full") || strings.Contains(message, syscall.ENOSPC.Error())
}

// insist repeats a call until it has an answer.
func (c *caller) insist(call func(context.Context, route) error) error {
	began := time.Now()
	for c.tries = 1; ; c.tries++ {
		way := c.routes[(c.home+c.tries-1)%len(c.routes)]
		// Some calls are still open when a paused master wakes. Others have been retried elsewhere by then.
		ctx, cancel := context.WithTimeout(c.ctx, time.Duration(min(c.tries, 5))*between(c.dice, 500*time.Millisecond, 3*time.Second))
		err := call(ctx, way)
		cancel()
		if c.via = way.name; !inDoubt(err) && !lacksRoom(err) || c.impatient || !pause(c.ctx, 50*time.Millisecond) {
			return err
		}
		if time.Since(began) > patience {
			return fmt.Errorf("no master has answered for %v, and %s says: %s", patience, way.name, err.Error())
		}
	}
}

// write insists on a request that changes the cell.
func write[Request, Reply any](c *caller, method func(api.MasterClient, context.Context, Request, ...grpc.CallOption) (Reply, error), request Request) (reply Reply, err error) {
	err = c.insist(func(ctx context.Context, way route) (err error) {
		reply, err = method(way.MasterClient, ctx, request)
		return err
	})
	if err == nil {
		if c.count(acknowledged, 1); c.tries > 1 {
			c.count(retried, 1)
		}
	}
	return reply, err
}

func between(dice *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(dice.Int64N(int64(most-least)))
}

func (way route) jobs(ctx context.Context, name string) ([]*api.JobStatus, error) {
	stream, err := way.ListJobs(ctx, &api.ListRequest{Name: name})
	return testbed.Collect(stream, err, (*api.JobPage).GetJobs)
}

func (way route) placedTasks(ctx context.Context) ([]*api.TaskStatus, error) {
	stream, err := way.ListTasks(ctx, &api.ListTasksRequest{States: []string{"starting", "running", "stopping"}})
	return testbed.Collect(stream, err, (*api.TaskPage).GetTasks)
}

func (way route) machines(ctx context.Context) ([]*api.MachineStatus, error) {
	stream, err := way.ListMachines(ctx, &api.ListRequest{})
	return testbed.Collect(stream, err, (*api.MachinePage).GetMachines)
}

func (way route) quotas(ctx context.Context, owner string) ([]*api.QuotaStatus, error) {
	stream, err := way.ListQuotas(ctx, &api.ListRequest{Name: owner})
	return testbed.Collect(stream, err, (*api.QuotaPage).GetQuotas)
}

func (way route) events(ctx context.Context, limit uint32) ([]*api.EventStatus, error) {
	stream, err := way.ListEvents(ctx, &api.ListEventsRequest{Limit: limit})
	return testbed.Collect(stream, err, (*api.EventPage).GetEvents)
}
