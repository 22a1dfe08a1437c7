package keeper

import (
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// Not every death in a session sends the keeper SIGCHLD, so one that is being
// emptied is also looked at again, at growing intervals.
const (
	firstRecheck = 2 * time.Millisecond
	lastRecheck  = 500 * time.Millisecond
)

func (k *keeper) wakeReaper() {
	select {
	case k.reap <- unix.SIGCHLD:
	default:
	}
}

func (k *keeper) runReaper() {
	var recheck <-chan time.Time
	for delay := firstRecheck; ; {
		select {
		case <-k.reap:
			delay = firstRecheck
		case <-recheck:
			delay = min(2*delay, lastRecheck)
		}
		recheck = nil
		if ending := k.reapChildren(); len(ending) > 0 && !k.sweep(ending) {
			recheck = time.After(delay)
		}
	}
}

// reapChildren collects every exit, and returns the launches whose main process is gone.
func (k *keeper) reapChildren() []*launch {
	k.mu.Lock()
	defer k.mu.Unlock()
	for {
		var status unix.WaitStatus
		pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
		if pid <= 0 {
			return slices.Collect(maps.Keys(k.ending))
		}
		if l := k.children[pid]; l != nil {
			delete(k.children, pid)
			k.mainEnded(l, exited(status))
			continue
		}
		for birth := range k.births {
			birth.unclaimed[pid] = status
		}
	}
}

// birth is a fork in progress. Its child may be reaped before its pid is known.
type birth struct {
	unclaimed map[int]unix.WaitStatus
}

func (k *keeper) expectChild() *birth {
	k.mu.Lock()
	defer k.mu.Unlock()
	b := &birth{unclaimed: map[int]unix.WaitStatus{}}
	k.births[b] = struct{}{}
	return b
}

// claimChild ends a birth, whose child, if it has one, is the launch's main process.
func (k *keeper) claimChild(b *birth, l *launch) {
	if l.Starting != "" && l.End == nil { // The runtime's child may be reaped before the runtime is.
		l.birth = b
	} else {
		delete(k.births, b)
	}
	if status, reaped := b.unclaimed[l.PID]; reaped {
		k.mainEnded(l, exited(status))
		k.wakeReaper()
	} else if l.PID != 0 {
		k.children[l.PID] = l
	}
}

func exited(status unix.WaitStatus) *End {
	if status.Signaled() {
		name := unix.SignalName(status.Signal())
		if name == "" {
			name = fmt.Sprintf("signal %d", status.Signal())
		}
		return endedNow(cell.Exit_EXITED, 128+int32(status.Signal()), "killed by "+name)
	}
	return endedNow(cell.Exit_EXITED, int32(status.ExitStatus()), fmt.Sprintf("exited with status %d", status.ExitStatus()))
}

// sweep signals what is left of the launches, finishes those of which nothing is, and reports whether that was all.
func (k *keeper) sweep(ending []*launch) bool {
	var sessions []*launch
	done := true
	k.mu.Lock()
	for _, l := range ending {
		switch {
		case l.members() == nil:
			sessions = append(sessions, l)
		case l.sweepGroup():
			k.finish(l)
		default:
			done = false
		}
	}
	k.mu.Unlock()
	return (len(sessions) == 0 || k.sweepSessions(sessions)) && done
}

// sweepSessions is sweep for launches without a cgroup. One pass over /proc serves them all.
func (k *keeper) sweepSessions(ending []*launch) bool {
	members := make(map[int][]procfs.ProcStat, len(ending))
	for _, l := range ending {
		members[l.PID] = nil
	}
	all, err := procfs.AllProcs()
	if err != nil {
		log.Printf("listing processes: %v", err)
		return false
	}
	for _, process := range all {
		session, _ := unix.Getsid(process.PID)
		if _, wanted := members[session]; wanted {
			if stat, err := process.Stat(); err == nil && stat.Session == session && alive(stat) {
				members[session] = append(members[session], stat)
			}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	done := true
	for _, l := range ending {
		left := members[l.PID]
		// The leader is dead, so a live one means that the number has gone to a new session.
		if len(left) == 0 || slices.ContainsFunc(left, func(p procfs.ProcStat) bool { return p.PID == l.PID }) {
			k.finish(l)
			continue
		}
		done = false
		for _, member := range left {
			if l.killed {
				_ = unix.Kill(member.PID, unix.SIGKILL)
			} else if !l.warned && member.PGRP != l.PID {
				_ = unix.Kill(member.PID, unix.SIGTERM)
			}
		}
		l.warned = true
	}
	return done
}

func statOf(pid int) (procfs.ProcStat, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return process.Stat()
}

// alive is false for a zombie, unless only its first thread has exited.
func alive(stat procfs.ProcStat) bool {
	return stat.State != "Z" && stat.State != "X" || stat.NumThreads > 1
}
