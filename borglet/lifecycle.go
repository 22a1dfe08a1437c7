package borglet

import (
	"context"
	"fmt"
	"time"

	"borgcell/borglet/keeper"
	"borgcell/cell"
)

const (
	// A launch that ends sooner than this is a quick exit, and doubles the back-off.
	steadyAfter = 10 * time.Second
	// maxBackoff caps the doubling, but not the job's own back-off.
	maxBackoff = time.Minute

	killedSuffix = "; it outlasted its grace and was killed"
)

// prepare gets a task that holds its room, or soon will, ready off the loop, and then launches it.
func (a *agent) prepare(t *task) {
	ctx, cancel := context.WithCancel(a.lifetime)
	t.stage, t.cancel = preparing, cancel
	placement, launch := t.placement, t.launch
	note := func(text string) { a.do(func() { a.note(t, text) }) }
	// This overlaps the turn's fsync. A folder that a crash leaves without a record is removed as a stray.
	a.helpers.Go(func() {
		ready, failure := a.preparer.prepare(ctx, placement, launch, note)
		if failure == nil {
			failure = a.preparer.writeTemplates(ctx, placement, launch, note)
		}
		if launch.Version.Spec.NamesVolumes() {
			a.takeStock()
		}
		if !a.do(func() { a.prepared(t, ready, failure) }) && ready.releaseLogs != nil {
			ready.releaseLogs()
		}
	})
}

func (a *agent) prepared(t *task, ready launchable, failure *cell.Exit) {
	t.releaseLogs = ready.releaseLogs
	switch {
	case a.lifetime.Err() != nil: // Interrupted by Close. The next borglet starts over.
	case a.halted(t):
		a.finish(t, stoppedExit(t))
	case a.preparesAhead(t) && t.placement.Recalled():
		a.giveBack(t)
	case failure != nil:
		a.launchEnded(t, failure, 0)
	case t.isAlloc():
		a.openAlloc(t)
	case a.preparesAhead(t):
		a.standBy(t, ready)
	default:
		a.launch(t, ready)
	}
}

func (a *agent) launch(t *task, ready launchable) {
	t.stage, t.launchedAt, t.launchedHere = launched, time.Now(), true
	a.note(t, "")
	// The placement was stored in an earlier turn, so this need not wait for this turn's fsync.
	ready.command.Sidecars = a.sidecarsOf(t)
	a.keeper.Launch(t.key(), a.confine(t, ready.command))
	a.defendWithin(launchPatience)
}

// hear takes in an event from the keeper.
func (a *agent) hear(event keeper.Event) {
	if event.Key.Part != "" {
		a.hearOfPart(event)
		return
	}
	t := a.tasks[event.Key.Placement]
	if t == nil || t.stage != launched || t.key() != event.Key {
		return
	}
	_, inherited := a.lending.unheard[t]
	if inherited && event.Kind != keeper.Output {
		delete(a.lending.unheard, t)
		a.lending.stale, a.room.stale = true, true
	}
	if event.Forgotten && t.launch != nil {
		a.keeper.Remind(t.key(), a.confine(t, a.preparer.host.command(t.placement, t.launch, a.folder)))
	}
	switch process := event.Process; event.Kind {
	case keeper.Output:
		t.wakeFollowers()
	case keeper.Vacated:
		a.room.backlog.Remove(t.id())
	case keeper.Absent:
		a.neverLaunched(t)
	case keeper.Held:
		a.countSidecarExits(t, process)
		a.heardHeld(t, process, inherited)
	case keeper.Closing:
		a.heardClosing(t)
	case keeper.Running, keeper.Stuck:
		t.wakeFollowers() // Their watch may have died with an earlier keeper.
		a.observe(t, func(p *cell.Progress) {
			beginHealth(p, t.spec())
			p.Phase, p.Pid, p.StartedMs, p.Note = cell.Progress_RUNNING, int32(process.PID), process.StartedMS, ""
			if event.Kind == keeper.Stuck {
				p.Note = "a process has outlasted SIGKILL, and the task keeps its resources until that is gone"
			}
		})
		a.follow(t, process, inherited)
		a.followTemplates(t)
		a.countSidecarExits(t, process)
		a.watchHealth(t)
		if a.halted(t) {
			a.stopTask(t)
		}
	case keeper.Ended:
		a.processEnded(t, process)
	}
}

// neverLaunched goes on with a launch that a crash cut off before the keeper got it.
func (a *agent) neverLaunched(t *task) {
	t.dropLaunch()
	switch {
	case a.halted(t):
		a.finish(t, stoppedExit(t))
	case t.progress().Phase != cell.Progress_STARTING:
		a.finish(t, exitNow(cell.Exit_LOST, "its folder has been removed from its machine"))
	case t.progress().Restarts > 0 && !t.placement.Opportunistic():
		a.prepare(t)
	default:
		a.room.release(t)
		a.wait(t)
	}
}

func (a *agent) processEnded(t *task, process keeper.Process) {
	exit := a.exitOf(t, process)
	var ran time.Duration
	if process.StartedMS != 0 {
		ran = time.Duration(exit.AtMs-process.StartedMS) * time.Millisecond
		a.observe(t, func(p *cell.Progress) { p.StartedMs = process.StartedMS })
	}
	if found := t.progress().Health; found.GetGivenUp() && process.Stopped && !a.halted(t) {
		if blameCheck(t, exit); found.FirstPassedMs == 0 {
			ran = 0 // It never got going, however long it took over that.
		}
		a.launchEnded(t, exit, ran)
		return
	}
	uncollected := exit.Succeeded() && len(t.spec().GetOutputs()) > 0
	if uncollected && !process.Stopped && !a.halted(t) {
		a.collect(t, exit, ran)
		return
	}
	// A task that had ended for good before the stop reached it keeps its result.
	if !process.Stopped && !uncollected && (!a.halted(t) || !Restarts(t.placement, t.spec(), exit)) {
		a.launchEnded(t, exit, ran)
		return
	}
	stopped := stoppedExit(t)
	stopped.Code, stopped.Peak = exit.Code, exit.Peak
	if process.Killed {
		stopped.Reason += killedSuffix
	}
	a.finish(t, stopped)
}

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

// halted reports whether the task must not be launched again.
func (a *agent) halted(t *task) bool { return t.placement.Stopping() || a.shutdown != nil }

// stopTask moves a halted task, or a launch that its check has given up, towards its end. It may be repeated.
func (a *agent) stopTask(t *task) {
	t.stopChecking()
	a.room.stale = true
	switch t.stage {
	case queued, backingOff, reserved:
		a.finish(t, stoppedExit(t))
	case preparing, collecting:
		t.cancel()
	case launched:
		if a.delayStop(t) {
			return
		}
		key, grace := t.key(), graceOf(t.spec())
		if a.shutdown != nil && a.shutdown.hurried {
			grace = 0
			defer a.afterCommit(func() { a.keeper.Condemn(key, keeper.Verdict{}) }) // That reaches its sidecars too.
		}
		a.afterCommit(func() { a.keeper.Stop(key, grace) })
	}
}

// stoppedExit is the end of a task that the master stopped, or else the machine's shutdown.
func stoppedExit(t *task) *cell.Exit {
	if t.placement.Stopping() {
		return exitNow(cell.Exit_STOPPED, t.placement.StopReason)
	}
	if p := t.progress(); p.StartedMs == 0 && p.Restarts == 0 { // It has made no attempt.
		return exitNow(cell.Exit_REFUSED, "its machine is shutting down")
	}
	return exitNow(cell.Exit_LOST, "its machine was shut down")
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

func backoff(spec *cell.JobSpec, quickExits uint32) time.Duration {
	delay := max(spec.GetBackoff().AsDuration(), time.Millisecond) // Zero would never double.
	limit := max(maxBackoff, delay)
	for ; quickExits > 1 && delay < limit; quickExits-- {
		delay *= 2
	}
	return min(delay, limit)
}

var shellStatuses = map[int32]string{
	126: "a command was found but could not be run",
	127: "a command was not found",
}

// TimeLimitReason is the reason of a TIMED_OUT exit.
func TimeLimitReason(spec *cell.JobSpec) string {
	return "reached its time_limit of " + cell.FormatDuration(spec.GetTimeLimit().AsDuration())
}

func (a *agent) exitOf(t *task, process keeper.Process) *cell.Exit {
	spec, end := t.spec(), process.End
	exit := &cell.Exit{Cause: end.Cause, Reason: validText(end.Reason), AtMs: end.AtMS, Peak: peakOf(t.meter, process)}
	if end.Code != keeper.NoCode {
		exit.Code = new(end.Code)
	}
	if verdict := a.verdictOn(t, process); verdict != nil {
		exit.Cause, exit.Reason = verdict.Cause, verdict.Reason
	} else if process.TimedOutMS != 0 {
		exit.Cause, exit.Reason = cell.Exit_TIMED_OUT, TimeLimitReason(spec)
		if process.Killed {
			exit.Reason += killedSuffix
		}
	} else if meaning := shellStatuses[end.Code]; meaning != "" && end.Cause == cell.Exit_EXITED && spec.GetShell() != "" {
		exit.Reason += fmt.Sprintf(", which from a shell means that %s (its stderr says which)", meaning)
	}
	return exit
}
