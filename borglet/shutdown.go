package borglet

import (
	"context"
	"errors"
	"time"
)

// killWait is how long a shutdown waits for what has been sent SIGKILL, and for the keeper.
const killWait = 10 * time.Second

// shutdown is the state of a machine whose tasks are all being stopped.
type shutdown struct {
	// hurried means that tasks have no grace left.
	hurried bool
	// drained is closed once no task is left.
	drained chan struct{}
}

// check does nothing on a nil shutdown.
func (s *shutdown) check(a *agent) {
	if s != nil && s.drained != nil && len(a.room.holders) == 0 {
		close(s.drained)
		s.drained = nil
	}
}

// shutDown stops every task, and then the agent and the keeper.
func (a *agent) shutDown(ctx context.Context) error {
	drained := make(chan struct{})
	var longestGrace time.Duration
	if err := a.ask(func() {
		a.shutdown = &shutdown{drained: drained}
		a.closing.Store(true)
		a.retained.wakeJanitor()
		for _, t := range a.tasks {
			longestGrace = max(longestGrace, graceOf(t.spec())+t.spec().SidecarGrace())
			a.stopTask(t)
		}
	}); err != nil {
		return err
	}
	select {
	case <-drained:
	case <-time.After(longestGrace):
	case <-ctx.Done():
		a.do(func() {
			a.shutdown.hurried = true
			for _, t := range a.tasks {
				a.stopTask(t)
			}
		})
	}
	select {
	case <-drained:
	case <-time.After(killWait):
		return errors.New("some tasks have outlasted SIGKILL, and the keeper stays until they are gone")
	}
	a.stop()
	return a.keeper.AwaitExit(killWait)
}
