package cell

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

// What a health check gets for the fields it leaves out. Leaving the name service is cheap and
// quick to undo, so it comes soon. A restart is neither, and does not cure overload, so it comes late.
const (
	DefaultStartWithin   = 5 * time.Minute
	DefaultCheckInterval = 2 * time.Second
	DefaultCheckTimeout  = 3 * time.Second
	DefaultCheckFailures = 3
	DefaultCheckPasses   = 2
	DefaultRestartAfter  = 30 * time.Second
)

// The states of a running task that has a check.
const (
	HealthStarting = "starting"
	Healthy        = "healthy"
	Unhealthy      = "unhealthy"
)

// fillDefaults does nothing to nil. A check that is only waited for once has no thresholds.
func (c *HealthCheck) fillDefaults(once bool) {
	if c == nil {
		return
	}
	if c.Kind == HealthCheck_HTTP {
		c.Path = cmp.Or(c.Path, "/")
	}
	c.StartWithin = cmp.Or(c.StartWithin, durationpb.New(DefaultStartWithin))
	c.Interval = cmp.Or(c.Interval, durationpb.New(DefaultCheckInterval))
	c.Timeout = cmp.Or(c.Timeout, durationpb.New(DefaultCheckTimeout))
	if once {
		return
	}
	c.Failures = cmp.Or(c.Failures, new(uint32(DefaultCheckFailures)))
	c.Passes = cmp.Or(c.Passes, new(uint32(DefaultCheckPasses)))
	if !c.NeverRestart {
		c.RestartAfter = cmp.Or(c.RestartAfter, durationpb.New(DefaultRestartAfter))
	}
}

// CheckedPort returns the place among the job's ports of the one that a check uses, or -1.
// A job with only one port need not name it.
func (s *JobSpec) CheckedPort(check *HealthCheck) int {
	for i, port := range s.Ports {
		if port.GetName() == check.Port || check.Port == "" && len(s.Ports) == 1 {
			return i
		}
	}
	return -1
}

// HealthState is for a launch that runs and has a check.
func (p *Progress) HealthState() string {
	switch {
	case !p.GetUnready():
		return Healthy
	case p.Health.GetFirstPassedMs() == 0:
		return HealthStarting
	}
	return Unhealthy
}
