package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"borgcell/borglet/logs"
	"borgcell/cell"
)

const (
	// reapWait is how long the init process gets to reap an adopted task, which is what reveals its status.
	reapWait = 2 * time.Second
	// exitCheckInterval applies only on kernels without pidfd.
	exitCheckInterval = time.Second
)

func unseen() *End {
	return endedNow(cell.Exit_UNKNOWN, NoCode, "ended with an unknown status, because the keeper that started it was killed")
}

// adopt takes over a launch from its record. It signals nothing that it cannot prove to be the task's.
func (k *keeper) adopt(l *launch) {
	k.launches[l.key] = l
	k.resumeParts(l)
	if l.Group != nil && l.Account == nil && l.Boot == k.boot && l.Group.Exists() {
		l.witness = l.Group.Witness()
	}
	if err := k.startCapture(l); errors.Is(err, fs.ErrNotExist) && l.End != nil {
		k.finish(l) // The FIFOs are the last thing to go, so it was finished before.
		return
	} else if err != nil {
		log.Printf("placement %d has lost its output: %v", l.key.Placement, err)
	}
	if l.Boot != k.boot && l.Boot != "" { // A record that cannot be read has none.
		if l.End == nil {
			l.End = endedNow(cell.Exit_LOST, NoCode, "its machine rebooted")
		}
		k.finish(l)
		return
	}
	if l.Held {
		k.resumeHeld(l)
		return
	}
	if l.Starting != "" && l.End == nil {
		l.adoptStarted()
	}
	if l.PID == 0 && l.End == nil {
		l.identify()
	}
	if l.End == nil && l.PID != 0 {
		if main, ok := openProcess(l.PID, l.StartTicks); ok {
			go k.awaitAdopted(l, main)
			k.enforceLimit(l)
			if l.Group != nil && l.Group.OOMKills() > 0 {
				k.kill(l)
			}
			k.tell(Running, l)
			return
		}
	}
	if l.End == nil {
		l.End = unseen()
	}
	// Any length of time may have passed, so the session's number alone proves nothing. A cgroup does.
	if l.members() != nil || slices.ContainsFunc(l.writers(), func(p procfs.ProcStat) bool { return p.Session == l.PID }) {
		k.mainEnded(l, l.End)
		k.wakeReaper()
		return
	}
	l.save()
	k.finish(l)
}

// identify finds the main process of a launch whose keeper was killed between
// starting it and writing down its pid: it leads the session of the oldest writer.
func (l *launch) identify() {
	var oldest procfs.ProcStat
	for _, writer := range l.writers() {
		if oldest.PID == 0 || writer.Starttime < oldest.Starttime {
			oldest = writer
		}
	}
	if oldest.PID != 0 {
		l.PID, l.StartedMS = oldest.Session, time.Now().UnixMilli()
		if leader, err := statOf(l.PID); err == nil {
			l.StartTicks = leader.Starttime
		}
		l.save()
	}
}

// writers returns the processes whose stdout or stderr is still the launch's.
func (l *launch) writers() []procfs.ProcStat {
	all, _ := procfs.AllProcs()
	var found []procfs.ProcStat
	for i, path := range logs.FIFOs(l.dir) {
		fifo, err := os.Stat(path)
		if err != nil {
			continue
		}
		for _, process := range all {
			if output, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", process.PID, i+1)); err == nil && os.SameFile(fifo, output) {
				if stat, err := process.Stat(); err == nil {
					found = append(found, stat)
				}
			}
		}
	}
	return found
}

func (k *keeper) awaitAdopted(l *launch, main stranger) {
	defer main.close()
	main.wait()
	end := unseen()
	if status, ok := main.status(); ok {
		end = exited(status)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.mainEnded(l, end)
	k.wakeReaper()
}

// stranger is a process that is not our child.
type stranger struct {
	pid        int
	startTicks uint64
	// pidfd is nil on kernels before 5.3.
	pidfd *os.File
}

// openProcess reports false unless pid is still the process that started at startTicks.
func openProcess(pid int, startTicks uint64) (stranger, bool) {
	s := stranger{pid: pid, startTicks: startTicks}
	// Opened before the check, the pidfd cannot refer to a later process.
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		_ = unix.SetNonblock(fd, true) // This lets Go's poller wait on it.
		s.pidfd = os.NewFile(uintptr(fd), "pidfd")
	}
	if stat, err := statOf(pid); err != nil || stat.Starttime != startTicks {
		s.close()
		return stranger{}, false
	}
	return s, true
}

func (s stranger) gone() bool {
	stat, err := statOf(s.pid)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
	}
	return stat.Starttime != s.startTicks || !alive(stat)
}

func (s stranger) wait() {
	if raw, err := s.pidfd.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { return s.gone() })
	}
	for !s.gone() {
		time.Sleep(exitCheckInterval)
	}
}

// status returns how the process ended. Linux tells strangers that since 6.15, once it has been reaped.
func (s stranger) status() (status unix.WaitStatus, known bool) {
	raw, err := s.pidfd.SyscallConn()
	if err != nil {
		return 0, false
	}
	_ = s.pidfd.SetReadDeadline(time.Now().Add(reapWait))
	_ = raw.Read(func(fd uintptr) bool {
		info := unix.PidfdInfo{Mask: unix.PIDFD_INFO_EXIT}
		err := unix.IoctlPidfdInfo(int(fd), &info)
		status, known = unix.WaitStatus(info.Exit_code), err == nil && info.Mask&unix.PIDFD_INFO_EXIT != 0
		return known || err != nil
	})
	return status, known
}

func (s stranger) close() {
	if s.pidfd != nil {
		s.pidfd.Close()
	}
}

// watchExit returns a channel that is closed once a process that is not our child has exited.
func watchExit(pid int) chan struct{} {
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		if stat, err := statOf(pid); err == nil {
			if process, ok := openProcess(pid, stat.Starttime); ok {
				defer process.close()
				process.wait()
			}
		}
	}()
	return exited
}
