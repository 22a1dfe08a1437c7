package cell

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	// DefaultDeadline is how long a rollout may go without progress.
	DefaultDeadline = 10 * time.Minute
	// SteadyAfter is how long a task must have been healthy before another is given up for it.
	SteadyAfter = time.Second
	// ProvenAfter takes its place for a task that has just crashed. It is what a borglet takes for steady.
	ProvenAfter = 10 * time.Second
)

var quarter = &Portion{Number: 25, Percent: true}

// Of returns the number of tasks. A percentage is rounded down, but only 0% is none.
func (p *Portion) Of(replicas uint32) int {
	if !p.Percent || p.Number == 0 {
		return int(p.Number)
	}
	return max(int(uint64(replicas)*uint64(p.Number)/100), 1)
}

// Text writes the portion as "3" or "25%".
func (p *Portion) Text() string {
	text := strconv.FormatUint(uint64(p.Number), 10)
	if p.Percent {
		text += "%"
	}
	return text
}

// Budget returns max_unavailable as a number of tasks.
func (s *JobSpec) Budget(replicas uint32) int { return cmp.Or(s.MaxUnavailable, quarter).Of(replicas) }

// BatchSize returns how many tasks a rollout replaces at a time.
func (s *JobSpec) BatchSize(replicas uint32) int {
	return cmp.Or(s.Update.GetBatch(), quarter).Of(replicas)
}

// SurgeSize returns how many placements a rollout may have beyond the replicas.
func (s *JobSpec) SurgeSize(replicas uint32) int {
	return cmp.Or(s.Update.GetSurge(), s.Update.GetBatch(), quarter).Of(replicas)
}

// RolloutDeadline returns how long a rollout may go without progress. By default a task gets all the time that it may need to count as healthy.
func (s *JobSpec) RolloutDeadline() time.Duration {
	if deadline := s.Update.GetDeadline(); deadline != nil {
		return deadline.AsDuration()
	}
	return max(DefaultDeadline, 2*(s.Health.GetStartWithin().AsDuration()+s.Update.GetHealthyFor().AsDuration()+s.Grace.AsDuration()))
}

// FirstSteadyTime is SteadyAfter for the first tasks of a new version. Without a check, only time can vouch for them.
func (s *JobSpec) FirstSteadyTime() time.Duration {
	switch {
	case s.Update.GetHealthyFor() != nil:
		return s.Update.HealthyFor.AsDuration()
	case s.Health == nil && s.Kind == JobSpec_SERVICE:
		return ProvenAfter
	}
	return SteadyAfter
}

// Surges reports whether the placement was let run beside its successor, and so counts against quota by itself.
func (p *Placement) Surges() bool {
	return p.GetLeaving() != nil && (p.Leaving.Way == Leaving_SURGE || p.Leaving.Way == Leaving_MOVE)
}

// RolloutName says what a rollout is, as in "the rollout of version 3". Its kind is in lower case.
func RolloutName(kind string, version, restores uint32) string {
	switch kind {
	case "restart":
		return "the restart"
	case "rollback":
		return fmt.Sprintf("the rollback to version %d", restores)
	}
	return fmt.Sprintf("the rollout of version %d", version)
}

// Word returns the kind as users are shown it.
func (k Rollout_Kind) Word() string { return strings.ToLower(k.String()) }
