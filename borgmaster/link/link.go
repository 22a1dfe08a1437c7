package link

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// A borglet may hold a poll this long when it has nothing to say. In a share of over
	// 5,000 machines that grows, so that an idle master handles a thousand polls a second at most.
	minPollWait, maxPollWait = 5 * time.Second, 20 * time.Second
	waitPerMachine           = time.Millisecond
	// pollSlack is how much later than that its answer may come.
	pollSlack = 10 * time.Second

	// A machine is unreachable after this many failures in a row, if they span this long. A restart takes less.
	missesToUnreachable = 3
	timeToUnreachable   = 3 * time.Second

	// While it stays so, the other masters try it this often.
	redeclareInterval = 10 * time.Second

	minRedial = 20 * time.Millisecond
	maxRedial = 10 * time.Second
)

var errSilent = errors.New("it did not answer in time")

// link polls one machine at one address.
type link struct {
	shard                *Shard
	name, address, keyID string
	stop                 context.CancelFunc
	woken                chan struct{}
	usage                atomic.Pointer[cell.Usage]
	connection           atomic.Pointer[grpc.ClientConn]
}

// wake says that there may be new orders.
func (l *link) wake() {
	if l == nil {
		return
	}
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

func (l *link) run(ctx context.Context) {
	var misses int
	var firstMiss, declaredAt time.Time
	var declaredUnder *api.Assignment
	for {
		// A failure says nothing to a leader that took over after the attempt began.
		under := l.shard.Assignment()
		answered, err := l.poll(ctx)
		if ctx.Err() != nil {
			return
		}
		l.shard.Failures.Inc()
		if answered || misses == 0 {
			misses, firstMiss, declaredUnder, under = 0, time.Now(), nil, l.shard.Assignment()
		}
		misses++
		silence := time.Since(firstMiss)
		lapse := l.differences(under)
		lapse.Stale = true
		missed := misses >= missesToUnreachable && silence >= timeToUnreachable && (under != declaredUnder || time.Since(declaredAt) >= redeclareInterval)
		if superseded := Cause(err) == api.Superseded; superseded && misses == 1 {
			l.shard.Log.Error("a machine refuses this master", "machine", l.name, "because", api.Superseded)
		} else if !superseded && (missed || misses == 1 && errors.Is(err, errSilent)) {
			lapse.Detour = l.shard.Detour(ctx, l.name)
		}
		if missed && lapse.Detour == 0 {
			lapse.Missed, declaredAt, declaredUnder = Cause(err), time.Now(), under
		}
		if l.usage.Swap(nil) != nil || lapse.Missed != "" || lapse.Detour != 0 {
			_ = l.shard.Commit(ctx, lapse) // It fails only when ctx ends.
		}
		// Waiting in proportion to the silence finds a restarted borglet at once, and spends little on a dead one.
		pause := min(max(silence/4, minRedial), maxRedial)
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-ctx.Done():
			return
		}
	}
}

func (l *link) differences(under *api.Assignment) *api.Differences {
	return &api.Differences{Machine: l.name, KeyId: l.keyID, Epoch: under.Epoch, Number: under.Number}
}

// poll holds one stream until it fails, and reports whether it ever worked.
func (l *link) poll(parent context.Context) (answered bool, err error) {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)

	select {
	case l.shard.dialling <- struct{}{}:
	case <-ctx.Done():
		return false, ctx.Err()
	}
	endTurn := sync.OnceFunc(func() { <-l.shard.dialling })
	overdue := time.AfterFunc(handshakeTurn, endTurn)
	// Cancelling also frees a Send that is stuck on a silent connection.
	deadline := time.AfterFunc(connectTimeout, func() { fail(errSilent) })
	defer deadline.Stop()
	var stream api.Borglet_PollClient
	connection, err := dial(ctx, l.shard.Keyring, l.name, l.keyID, l.address)
	if err == nil {
		defer connection.Close()
		stream, err = api.NewBorgletClient(connection).Poll(ctx)
	}
	overdue.Stop()
	endTurn()
	if err != nil {
		fail(err)
		return false, context.Cause(ctx)
	}
	l.connection.Store(connection.ClientConn)
	defer l.connection.Store(nil)

	replies := make(chan *api.PollReply, 1)
	go receive(ctx, stream, replies, fail)

	talk := conversation{link: l, told: map[uint64]bool{}, recalled: map[uint64]bool{}, resizes: map[uint64]uint32{}, renewal: newRenewal(l, api.NewBorgletClient(connection), stream)}
	defer talk.listings.close()
	for waiting := false; ; {
		request, more := talk.nextRequest(!waiting)
		if request != nil {
			if !waiting {
				deadline.Reset(talk.wait + pollSlack)
			}
			talk.noteSent(request)
			// A failed send fails the receiver too, which learns the cause.
			if waiting = true; stream.Send(request) == nil && more {
				continue
			}
		}
		select {
		case <-l.woken:
			if answered && (talk.under != l.shard.Assignment() || talk.renewal.hasNews()) {
				deadline.Stop()
				if err := talk.hear(ctx, &api.PollReply{}); err != nil {
					return answered, err
				}
				deadline.Reset(talk.wait + pollSlack)
			}
		case reply := <-replies:
			deadline.Stop() // A slow commit is not the machine's fault.
			talk.noteAnswer(reply)
			if err := talk.hear(ctx, reply); err != nil {
				return answered, err
			}
			answered, waiting = true, reply.Answers < talk.number
			deadline.Reset(talk.wait + pollSlack)
		case <-ctx.Done():
			return answered, context.Cause(ctx)
		}
	}
}

func receive(ctx context.Context, stream api.Borglet_PollClient, replies chan<- *api.PollReply, fail context.CancelCauseFunc) {
	for {
		reply, err := stream.Recv()
		if err != nil {
			fail(err)
			return
		}
		select {
		case replies <- reply:
		case <-ctx.Done():
			return
		}
	}
}
