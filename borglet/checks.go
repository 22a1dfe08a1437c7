package borglet

import (
	"context"
	"fmt"
	"time"

	"borgcell/borglet/health"
	"borgcell/cell"
)

// A launch that was healthy for this long clears the count of those that their check ended.
const longHealthy = 10 * time.Minute

// beginHealth is for the progress of a launch that has just been heard to run.
func beginHealth(p *cell.Progress, spec *cell.JobSpec) {
	if p.Phase != cell.Progress_RUNNING {
		p.Unready, p.Health = spec.GetHealth() != nil, nil
	}
}

// endHealth is for the progress of a launch that has ended.
func endHealth(p *cell.Progress, exit *cell.Exit) {
	if passed := p.Health.GetFirstPassedMs(); passed != 0 && exit.AtMs-passed > longHealthy.Milliseconds() {
		p.UnhealthyExits = 0
	}
	if exit.Cause == cell.Exit_UNHEALTHY {
		p.UnhealthyExits++
	}
	p.Unready, p.Health, p.SidecarExits, p.LastSidecarExit = false, nil, 0, ""
}

// watchHealth checks a running launch from where its stored standing left off. It may be repeated.
func (a *agent) watchHealth(t *task) {
	check, progress := t.spec().GetHealth(), t.progress()
	if progress.Health.GetGivenUp() {
		a.stopTask(t)
	}
	if check == nil || t.endChecks != nil || a.halted(t) {
		return
	}
	standing := health.Standing{
		Healthy: !progress.Unready, Passed: progress.Health.GetFirstPassedMs() != 0, Saw: progress.Health.GetSaw(),
		GivenUp: progress.Health.GetGivenUp(), Since: steadyTime(max(progress.Health.GetSinceMs(), progress.StartedMs)),
	}
	a.watch(t, check, standing, func(now health.Standing) { a.healthChanged(t, now) })
}

// watch runs a check off the loop, and tells its findings on the loop, until the task's checks are ended.
func (a *agent) watch(t *task, check *cell.HealthCheck, from health.Standing, tell func(health.Standing)) {
	ctx, end := context.WithCancel(a.lifetime)
	t.endChecks = end
	probe := a.probeFor(t, check)
	a.helpers.Go(func() {
		health.Watch(ctx, check, from, probe, func(now health.Standing) {
			a.do(func() {
				if ctx.Err() == nil {
					tell(now)
				}
			})
		})
	})
}

func (t *task) stopChecking() {
	if t.endChecks != nil {
		t.endChecks()
		t.endChecks = nil
	}
}

// steadyTime turns a stored time into one that a change of the clock no longer moves.
func steadyTime(ms int64) time.Time {
	return time.Now().Add(-max(time.Since(time.UnixMilli(ms)), 0))
}

func (a *agent) probeFor(t *task, check *cell.HealthCheck) health.Probe {
	if check.Kind == cell.HealthCheck_COMMAND {
		return a.commandProbe(t, check)
	}
	port := health.Port{Number: uint16(t.placement.Ports[t.spec().CheckedPort(check)]), Hosts: a.preparer.host.ownHosts}
	if check.Kind == cell.HealthCheck_HTTP {
		return health.HTTP(check, port)
	}
	return health.TCP(port)
}

func (a *agent) healthChanged(t *task, now health.Standing) {
	a.decide(t, func(p *cell.Progress) {
		found := &cell.Health{Saw: now.Saw, FirstPassedMs: p.Health.GetFirstPassedMs(), SinceMs: now.Since.UnixMilli(), GivenUp: now.GivenUp}
		if now.Passed && found.FirstPassedMs == 0 {
			found.FirstPassedMs = found.SinceMs
		}
		p.Unready, p.Health, p.HealthChanges = !now.Healthy, found, p.HealthChanges+1
	})
	if now.GivenUp {
		a.stopTask(t)
	}
}

// blameCheck says of a launch that was stopped for its health why that was.
func blameCheck(t *task, exit *cell.Exit) {
	found := t.progress().Health
	exit.Cause, exit.Reason = cell.Exit_UNHEALTHY, "failed its health check: "+found.Saw
	if found.FirstPassedMs == 0 {
		exit.Reason = fmt.Sprintf("was not healthy within %s: %s", cell.FormatDuration(t.spec().Health.StartWithin.AsDuration()), found.Saw)
	}
}
