package keeper

import (
	"log"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/borglet/isolate"
	"borgcell/cell"
)

// oomCheckInterval is how long the rest of a task may outlive a process that cgroup v1 killed for memory.
const oomCheckInterval = 250 * time.Millisecond

// holdTree keeps the borglet's cgroups until the keeper exits.
func (k *keeper) holdTree(top isolate.Cgroup, ram int64) {
	if k.tree == nil {
		var err error
		if k.tree, err = isolate.Hold(top); err != nil {
			log.Printf("holding the cgroups: %v", err)
			return
		}
		if !top.V2 {
			go k.killOOMSurvivors()
		}
	}
	k.tree.RAM = ram
}

// killOOMSurvivors does what memory.oom.group does on v2. It goes by the host's
// count of kills, since v1 announces none that are for want of the host's memory.
func (k *keeper) killOOMSurvivors() {
	// The host counts a kill just before the cgroup does, so each rise is looked into twice.
	var earlier, latest int64
	for range time.Tick(oomCheckInterval) {
		now := isolate.OOMKills()
		if now != earlier {
			k.mu.Lock()
			for _, l := range k.launches {
				if l.Group != nil && !l.finished && l.Group.OOMKills() > 0 {
					k.kill(l)
				}
			}
			k.mu.Unlock()
		}
		earlier, latest = latest, now
	}
}

// condemn kills a launch at once, and its sidecars too, unless the fault is its own and their grace delays nobody. One that is ending for another reason keeps that.
func (k *keeper) condemn(l *launch, verdict Verdict) {
	if l.finished {
		return
	}
	if l.End == nil && l.Verdict == nil && !l.Stopped && l.TimedOutMS == 0 {
		l.Verdict = &verdict
		l.save()
	}
	if l.hurried = verdict.Cause != cell.Exit_LAUNCH_FAILED && verdict.Cause != cell.Exit_OVER_LIMIT; l.hurried && l.closing {
		k.dismissAll(l)
	}
	k.kill(l)
	k.wakeReaper()
}

// resized leaves alone a launch that has finished, whose account is being taken outside the lock.
func (l *launch) resized(limits isolate.Limits) {
	if l.Group != nil && !l.finished {
		l.Group.Limits = limits
		l.save()
	}
}

// sweepGroup signals what is left in a launch's cgroup, and reports whether that was nothing.
func (l *launch) sweepGroup() (empty bool) {
	left := l.members().Processes()
	switch {
	case len(left) == 0:
		return true
	case l.killed:
		l.members().Kill()
	case !l.warned:
		for _, pid := range left {
			if group, err := unix.Getpgid(pid); err == nil && group != l.PID {
				_ = unix.Kill(pid, unix.SIGTERM)
			}
		}
		l.warned = true
	}
	return false
}

// settleGroup records the account of a finished launch, and only then removes its cgroup.
func (k *keeper) settleGroup(l *launch) {
	if l.witness != nil {
		account := l.witness.Testify()
		k.mu.Lock()
		l.Account = account
		l.save()
		k.mu.Unlock()
	}
	if err := l.Group.Remove(); err != nil {
		log.Printf("placement %d has left its cgroup behind: %v", l.key.Placement, err)
	}
}

// releaseMemory frees what killed processes hold, which a non-prod one on a busy machine may get no turn to do.
// The kernel refuses it for any process that is not dying, so a number that is reused does no harm.
func releaseMemory(pids []int) {
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			_, _, _ = unix.Syscall(unix.SYS_PROCESS_MRELEASE, uintptr(fd), 0, 0) // Before Linux 5.15 they free it themselves.
			_ = unix.Close(fd)
		}
	}
}
