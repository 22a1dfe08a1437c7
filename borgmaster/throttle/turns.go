package throttle

import (
	"context"
	"fmt"
	"sync"
	"time"

	"borgcell/cell/api"
)

// longestWait is how long a call waits for its turn.
const longestWait = 10 * time.Second

// Turns lets each caller do only so many costly things at once. The rest of that caller's
// wait without using a processor, so that nobody else's calls queue behind them.
type Turns struct {
	what    string
	atOnce  int
	refused func(limit string)

	mu     sync.Mutex
	queues map[string]*queue
}

type queue struct {
	running chan struct{}
	// members counts those who run or wait.
	members int
}

// NewTurns takes a plural noun for what is done in turns, which is also the name of the limit.
func NewTurns(what string, atOnce int, refused func(limit string)) *Turns {
	return &Turns{what: what, atOnce: atOnce, refused: refused, queues: map[string]*queue{}}
}

// Take waits for a turn, which lasts until done is called.
func (t *Turns) Take(ctx context.Context, caller string) (done func(), err error) {
	q := t.join(caller)
	done = func() {
		<-q.running
		t.leave(caller, q)
	}
	select {
	case q.running <- struct{}{}:
		return done, nil
	default: // Only a call that has to wait pays for a timer.
	}
	select {
	case q.running <- struct{}{}:
		return done, nil
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(longestWait):
		t.refused(t.what)
		err = api.Busy(retryWait, fmt.Sprintf("%s has been at the limit of %d %s at once for %s", caller, t.atOnce, t.what, longestWait))
	}
	t.leave(caller, q)
	return nil, err
}

func (t *Turns) join(caller string) *queue {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queues[caller] == nil {
		t.queues[caller] = &queue{running: make(chan struct{}, t.atOnce)}
	}
	t.queues[caller].members++
	return t.queues[caller]
}

func (t *Turns) leave(caller string, q *queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q.members--; q.members == 0 {
		delete(t.queues, caller)
	}
}
