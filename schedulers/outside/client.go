// Package outside is for writing a scheduler that runs outside the masters, and places the jobs that name it.
//
// Schedule shows it the whole cell and lets it choose. TakeOffers has the cell propose, and it accept or decline.
// Both carry on through failovers and outages.
package outside

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/schedulers/protocol"
)

const (
	shortestPause, longestPause = 20 * time.Millisecond, time.Second
	// callPatience ends a call to a master that has gone silent.
	callPatience    = 30 * time.Second
	renewalInterval = time.Hour
)

// final is the errors that trying again will not mend.
var final = []codes.Code{codes.Unauthenticated, codes.PermissionDenied, codes.InvalidArgument, codes.Unimplemented}

// Client is a scheduler's connection to its cell.
type Client struct {
	// Name is what jobs give as their scheduler.
	Name string
	// Master is the users' API, with which a framework submits and scales jobs of its own.
	Master     api.MasterClient
	Scheduling protocol.SchedulingClient
	// Refused is told of each claim that the cell refuses. It logs them, unless replaced.
	Refused func(*protocol.Refusal)

	connection *client.Conn
	stop       context.CancelFunc
}

// Connect finds credentials as borgcfg does, and keeps them renewed. The name may be empty,
// unless they are an admin's, who may schedule under any.
func Connect(name string) (*Client, error) {
	path, credentials, err := client.FindCredentials()
	if err != nil {
		return nil, err
	}
	connection, keyring, err := client.Open(path, credentials)
	if err != nil {
		return nil, err
	}
	c := &Client{
		Name: cmp.Or(name, keyring.Self.Name), Master: api.NewMasterClient(connection), Scheduling: protocol.NewSchedulingClient(connection),
		Refused: func(refusal *protocol.Refusal) { slog.Warn("the cell refused " + refusal.Text()) }, connection: connection,
	}
	var ctx context.Context
	ctx, c.stop = context.WithCancel(context.Background())
	go func() {
		for ok := true; ok; ok = sleep(ctx, renewalInterval) {
			if identity.RenewalDue(keyring.Certificate().NotAfter) {
				if err := client.Renew(ctx, c.Master, path, credentials.Key, keyring); err != nil && ctx.Err() == nil {
					slog.Warn("could not renew the scheduler's credentials", "error", err)
				}
			}
		}
	}()
	return c, nil
}

// Close ends the connection.
func (c *Client) Close() error {
	c.stop()
	return c.connection.Close()
}

// persist starts a session again and again, until ctx ends or the cell turns the scheduler away.
func (c *Client) persist(ctx context.Context, session func(answered func()) error) error {
	var pause backoff
	inTouch, told := false, false
	for {
		err := session(func() {
			if !inTouch {
				slog.Info("connected to the cell", "scheduler", c.Name)
			}
			inTouch, told, pause = true, false, 0
		})
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case slices.Contains(final, status.Code(err)) || c.connection.GetState() == connectivity.Shutdown:
			return err
		case !told:
			slog.Warn("out of touch with the cell, and trying again", "because", status.Convert(err).Message())
		}
		inTouch, told = false, true
		sleep(ctx, pause.next())
	}
}

func (c *Client) claim(ctx context.Context, claims []*protocol.Claim) (*protocol.ClaimReply, error) {
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	reply, err := c.Scheduling.Claim(ctx, &protocol.ClaimRequest{Scheduler: c.Name, Claims: claims})
	for _, refusal := range reply.GetRefusals() {
		c.Refused(refusal)
	}
	return reply, err
}

// backoff is the last pause of a series that doubles.
type backoff time.Duration

func (b *backoff) next() time.Duration {
	*b = min(max(2**b, backoff(shortestPause)), backoff(longestPause))
	return time.Duration(*b)
}

// after returns the pause that keeps a scheduler from asking again and again for what is refused.
func (b *backoff) after(claims []*protocol.Claim, reply *protocol.ClaimReply) time.Duration {
	if len(reply.Refusals) == len(claims) {
		return b.next()
	}
	*b = 0
	return 0
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
