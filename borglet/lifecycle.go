package borglet

import (
	"context"
	"time"

	"borgcell/borglet/keeper"
	"borgcell/cell"
)

const killedSuffix = "; it outlasted its grace and was killed"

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
