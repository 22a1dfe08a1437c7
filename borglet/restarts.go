package borglet

import (
	"time"

	"borgcell/cell"
)

const (
	// A launch that ends sooner than this is a quick exit, and doubles the back-off.
	steadyAfter = 10 * time.Second
	// maxBackoff caps the doubling, but not the job's own back-off.
	maxBackoff = time.Minute
)

// launchEnded restarts a task after its back-off, or ends its placement.
func (a *agent) launchEnded(t *task, exit *cell.Exit, ran time.Duration) {
	quickExits := uint32(0)
	if ran < steadyAfter {
		quickExits = t.progress().QuickExits + 1
	}
	if !Restarts(t.placement, t.spec(), exit) {
		a.observe(t, func(p *cell.Progress) { p.QuickExits = quickExits })
		a.finish(t, exit)
		return
	}
	t.dropLaunch()
	a.withdrawLoan(t)
	a.decide(t, func(p *cell.Progress) {
		endHealth(p, exit)
		p.Phase, p.Exit, p.QuickExits, p.Pid, p.Note = cell.Progress_BACKOFF, exit, quickExits, 0, ""
	})
	a.backOff(t)
}

// Restarts reports whether a launch that ended so is followed by another on this machine.
func Restarts(p *cell.Placement, spec *cell.JobSpec, exit *cell.Exit) bool {
	if spec.GetGang() { // The master restarts all of it together.
		return false
	}
	if spec.GetKind() == cell.JobSpec_SERVICE {
		return exit.Succeeded() || exit.OwnFailure()
	}
	return exit.OwnFailure() && p.GetPast().GetRetriesSpent()+p.Progress.Restarts < spec.GetRetries()
}

func (a *agent) backOff(t *task) {
	if t.placement.Opportunistic() { // Another can run meanwhile.
		a.room.release(t)
	}
	delay := backoff(t.spec(), t.progress().QuickExits)
	// The bound keeps a clock that was set back from stretching the wait.
	waited := max(time.Since(time.UnixMilli(t.progress().Exit.GetAtMs())), 0)
	a.restartAfter(t, delay-waited)
}

func (a *agent) restartAfter(t *task, delay time.Duration) {
	timer := time.AfterFunc(delay, func() {
		a.do(func() {
			switch {
			case t.stage != backingOff:
			case a.awaitsDisk(t):
				a.restartAfter(t, closestDiskWatch)
			default:
				a.decide(t, func(p *cell.Progress) { p.Phase, p.Restarts = cell.Progress_STARTING, p.Restarts+1 })
				if t.placement.Opportunistic() {
					a.wait(t)
				} else {
					a.prepare(t)
				}
			}
		})
	})
	t.stage, t.cancel = backingOff, func() { timer.Stop() }
}

func backoff(spec *cell.JobSpec, quickExits uint32) time.Duration {
	delay := max(spec.GetBackoff().AsDuration(), time.Millisecond) // Zero would never double.
	limit := max(maxBackoff, delay)
	for ; quickExits > 1 && delay < limit; quickExits-- {
		delay *= 2
	}
	return min(delay, limit)
}
