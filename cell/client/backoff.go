package client

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"

	"borgcell/cell/api"
)

const (
	// busyPatience is how long a Conn repeats a unary call by itself.
	busyPatience   = 5 * time.Second
	longestBackoff = 2 * time.Second
)

// Backoff paces the attempts at one call that a master is too busy for.
type Backoff struct {
	// Patience is how long after the first refusal the last attempt may begin.
	Patience time.Duration

	firstRefusal time.Time
	pause        time.Duration
}

// Wait reports whether the call that ended in err is worth making again, and if so returns when it is time to.
func (b *Backoff) Wait(ctx context.Context, err error) bool {
	wait, busy := api.RetryAfter(err)
	if !busy {
		return false
	}
	if b.firstRefusal.IsZero() {
		b.firstRefusal = time.Now()
	}
	if time.Since(b.firstRefusal) > b.Patience {
		return false
	}
	b.pause = min(max(2*b.pause, wait, time.Millisecond), longestBackoff)
	select {
	case <-time.After(b.pause + rand.N(b.pause)): // Or all that were refused together would return together.
		return true
	case <-ctx.Done():
		return false
	}
}

func repeatWhileBusy(ctx context.Context, method string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	backoff := Backoff{Patience: busyPatience}
	for {
		if err := invoke(ctx, method, request, reply, connection, options...); !backoff.Wait(ctx, err) {
			return err
		}
	}
}
