package keeper

import (
	"cmp"
	"log"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/borglet/isolate"
	"borgcell/borglet/logs"
	"borgcell/cell"
)

// stuckAfter is how long a process may outlast SIGKILL before the user is told.
const stuckAfter = 3 * time.Second

// launch is one run of a task: a cgroup, or failing that, the session that its main process leads.
// But for watched, it is guarded by the keeper's lock.
type launch struct {
	record
	key     Key
	dir     string
	capture *logs.Capture
	witness *isolate.Witness
	scope   string
	// birth stays open while a runtime that is our child starts a container.
	birth   *birth
	watched atomic.Bool
	// task is set if this is a part of another launch. Otherwise it may have a household.
	task *launch
	household

	// killAt is when the grace of a stop ends.
	killAt time.Time
	// timer leads to the time limit, then to SIGKILL, and after that to being called stuck.
	timer *time.Timer
	// warned is set once processes outside the main group have had their SIGTERM.
	warned, killed, stuck, finished bool
	// forking is set while it waits for a process that is being started without the lock.
	forking bool
}

func (l *launch) save() {
	if l.dir == "" { // A guest has no record, since it is never adopted.
		return
	}
	if err := l.write(l.dir); err != nil {
		log.Printf("recording placement %d: %v", l.key.Placement, err)
	}
}

func endedNow(cause cell.Exit_Cause, code int32, reason string) *End {
	return &End{Cause: cause, Code: code, Reason: reason, AtMS: time.Now().UnixMilli()}
}

func machineFault(err error) *End {
	return endedNow(cell.Exit_MACHINE_FAULT, NoCode, "could not be started: "+err.Error())
}

// start takes the lock only once the process exists. Until then the launch shows no cgroup and no process, and is left alone.
func (k *keeper) start(l *launch, command Command) {
	made := record{Boot: k.boot, Limit: command.Limit, Process: Process{Group: command.Group}}
	if c := command.Container; c != nil {
		made.Starting, made.StopSignal, made.ContainerDir, made.ImageEnv = c.Bundle, c.StopSignal, c.Dir, c.Env
	}
	if len(command.Sidecars) > 0 {
		k.expectSidecars(l, &made, &command)
	}
	err := made.write(l.dir)
	if err == nil {
		err = k.startCapture(l)
	}
	if group := command.Group; err == nil && group != nil {
		if !command.grouped {
			err = group.Create()
		}
		l.witness = group.Witness()
	}
	if made.Held = made.Held && err == nil; made.Held {
		k.hold(l, made, command)
		return
	}
	birth := k.expectChild()
	if err != nil {
		made.End = machineFault(err)
	} else {
		made.PID, made.End = k.spawner.spawn(command, l.dir)
		l.scope = command.Scope
	}
	if made.End == nil {
		made.StartedMS = time.Now().UnixMilli()
		if stat, err := statOf(made.PID); err == nil {
			made.StartTicks = stat.Starttime
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	l.record, l.command = made, &command
	l.save()
	if l.End != nil {
		k.finish(l)
	} else {
		k.enforceLimit(l)
		k.tell(Running, l)
	}
	k.claimChild(birth, l)
}

func (k *keeper) startCapture(l *launch) (err error) {
	l.capture, err = logs.StartCapture(l.dir, func() {
		for _, s := range l.sidecars {
			s.wakeFeed()
		}
		if l.watched.Swap(false) {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.tell(Output, l)
		}
	})
	return err
}

func (k *keeper) stop(l *launch, grace time.Duration) {
	if l.End == nil && !l.Stopped && l.TimedOutMS == 0 {
		l.Stopped = true
		l.terminate()
	}
	if l.Held {
		k.kill(l)
	}
	k.killAfter(l, grace)
}

// terminate records why the launch is ending before it can end.
func (l *launch) terminate() {
	l.save()
	l.signalGroup(cmp.Or(l.StopSignal, unix.SIGTERM))
	l.signalGroup(unix.SIGCONT) // A suspended process could not act on it.
}

// killAfter only ever brings the SIGKILL forward.
func (k *keeper) killAfter(l *launch, grace time.Duration) {
	killAt := time.Now().Add(grace)
	if l.killed || l.finished || l.closing || !l.killAt.IsZero() && l.killAt.Before(killAt) {
		return
	}
	l.killAt = killAt
	k.after(l, grace, func() {
		if l.End == nil {
			l.Killed = true
			l.save()
		}
		k.kill(l)
		k.wakeReaper()
	})
}

func (k *keeper) kill(l *launch) {
	if l.killed || l.closing {
		return
	}
	if l.killed = true; l.Held {
		k.abandon(l, endedNow(cell.Exit_LAUNCH_FAILED, NoCode, "was ended while it waited for its sidecars"))
		return
	}
	if members := l.members(); members == nil {
		l.signalGroup(unix.SIGKILL)
	} else if l.End == nil { // Otherwise the reaper is about to look, and mostly finds nothing.
		doomed := members.Processes()
		members.Kill()
		go releaseMemory(doomed)
	}
	k.after(l, stuckAfter, func() {
		l.stuck = true
		k.tellAlive(l)
	})
}

// signalGroup signals the main process's group. The number cannot be reused
// while the session has a member, and the launch is finished as soon as it has none.
func (l *launch) signalGroup(signal unix.Signal) {
	if l.PID != 0 {
		_ = unix.Kill(-l.PID, signal) // The group may be empty.
	}
}

// signalMain signals the main process alone, unless it has been told to stop.
func (k *keeper) signalMain(l *launch, name string) {
	if l.PID != 0 && l.End == nil && !l.Stopped && l.TimedOutMS == 0 {
		_ = unix.Kill(l.PID, unix.SignalNum("SIG"+name)) // It may just have ended.
	}
}

// later runs f under the lock.
func (k *keeper) later(delay time.Duration, f func()) *time.Timer {
	return time.AfterFunc(delay, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		f()
	})
}

// after replaces the launch's timer. f runs under the lock, unless the launch has finished.
func (k *keeper) after(l *launch, delay time.Duration, f func()) {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer = k.later(delay, func() {
		if !l.finished && !l.closing {
			f()
		}
	})
}

// mainEnded records the end of the main process, and leaves the rest of its session to the reaper.
// During a stop the rest keeps its grace: a shell dies of SIGTERM at once, long before the server it started is done.
func (k *keeper) mainEnded(l *launch, end *End) {
	if l.Starting != "" {
		k.runtimeEnded(l, end)
		return
	}
	l.End = end
	l.save()
	k.ending[l] = struct{}{}
	k.evictGuests(l)
	if l.killAt.IsZero() {
		k.kill(l)
	}
}

// finish reports the end of a launch that has no process left, once its output is stored.
func (k *keeper) finish(l *launch) {
	delete(k.ending, l)
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.hasParts() {
		k.windDown(l)
		return
	}
	var pause time.Duration
	if l.finished = true; l.command != nil && l.command.awaited && !l.Stopped && l.Verdict == nil {
		k.tell(Vacated, l)
		pause = successorsHeadStart
	}
	go func() {
		time.Sleep(pause)
		if l.capture != nil {
			l.capture.Finish()
		}
		k.spawner.shm.release(l.scope)
		if l.Compartment != nil {
			removeCompartment(*l.Compartment)
		}
		if l.Group != nil {
			k.settleGroup(l)
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.launches, l.key)
		k.tell(Ended, l)
		if l.task != nil {
			k.partEnded(l)
		}
		k.exitIfIdle()
	}()
}
