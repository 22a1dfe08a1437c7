// Package health probes a task, and judges from the results whether it is fit to serve.
package health

import (
	"context"
	"errors"
	"fmt"
	"time"

	"borgcell/cell"
)

const (
	// A task that is starting is probed early and often, so that a rollout waits no longer than the task takes.
	firstPause, longestStartPause = 10 * time.Millisecond, time.Second
	// Each change of what the check saw costs the cell a commit, so a mere change of words is told only so often.
	firstTelling, retelling = time.Second, 10 * time.Second
	// A task that cannot be probed for this long is failing, whoever is at fault.
	longestDoubt = time.Minute
)

// ErrUndecided is wrapped by the result of a probe that says nothing about the task.
var ErrUndecided = errors.New("it could not be probed")

// A Probe returns nil if the task passes, or else what it saw. That is shown to every
// user of the cell, and so never quotes the task. A probe returns soon after its context ends.
type Probe func(context.Context) error

// Standing is how one launch stands with its check.
type Standing struct {
	Healthy bool
	// Passed says that it has been healthy.
	Passed bool
	// Since is when it was launched, or last became healthy or unhealthy.
	Since time.Time
	// Saw is what the check saw when it last failed, unless the launch is healthy.
	Saw string
	// GivenUp says that it is to be restarted.
	GivenUp bool
}

// Watch probes until ctx ends or the launch is given up, and tells each new standing.
// It gives up only on a failure that it has seen itself, however long ago the standing was taken.
func Watch(ctx context.Context, check *cell.HealthCheck, now Standing, probe Probe, tell func(Standing)) {
	var against uint32 // Results in a row that contradict the standing.
	mayRetell, decided := now.Since.Add(firstTelling), time.Now()
	for ctx.Err() == nil && !now.GivenUp {
		began := time.Now()
		failure := attempt(ctx, check.Timeout.AsDuration(), probe)
		undecided := errors.Is(failure, ErrUndecided)
		if !undecided {
			decided = began
		}
		if ctx.Err() == nil && (!undecided || began.Sub(decided) >= max(longestDoubt, 3*check.Interval.AsDuration())) {
			if against++; now.Healthy == (failure == nil) {
				against = 0
			}
			next := now.after(check, failure, against)
			if next.Healthy != now.Healthy {
				against = 0
			}
			if next.Healthy != now.Healthy || next.GivenUp || next != now && !began.Before(mayRetell) {
				now, mayRetell = next, began.Add(retelling)
				tell(now)
			}
		}
		if now.GivenUp {
			return
		}
		select {
		case <-time.After(time.Until(began.Add(now.pause(check)))):
		case <-ctx.Done():
		}
	}
}

func attempt(ctx context.Context, timeout time.Duration, probe Probe) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	failure := probe(ctx)
	// By the clock, since a socket may time out a moment before its context does.
	if failure != nil && !errors.Is(failure, ErrUndecided) && !time.Now().Before(deadline) {
		return fmt.Errorf("no answer within %s", cell.FormatDuration(timeout))
	}
	return failure
}

func (s Standing) after(check *cell.HealthCheck, failure error, against uint32) Standing {
	switch {
	case failure == nil && !s.Healthy && (!s.Passed || against >= check.GetPasses()):
		return Standing{Healthy: true, Passed: true, Since: time.Now()}
	case failure == nil, s.Healthy && against < check.GetFailures():
		return s
	case s.Healthy:
		s.Healthy, s.Since = false, time.Now()
	}
	patience := check.StartWithin
	if s.Passed {
		patience = check.RestartAfter
	}
	s.Saw, s.GivenUp = failure.Error(), !check.NeverRestart && time.Since(s.Since) >= patience.AsDuration()
	return s
}

func (s Standing) pause(check *cell.HealthCheck) time.Duration {
	if s.Passed {
		return check.Interval.AsDuration()
	}
	if waited := time.Since(s.Since); waited < check.StartWithin.AsDuration() {
		return min(max(waited/4, firstPause), longestStartPause, check.Interval.AsDuration())
	}
	return check.Interval.AsDuration()
}
