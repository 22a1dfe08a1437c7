package isolate

import (
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// tick is the unit of the times in /proc.
const tick = 10 * time.Millisecond

// Session is the processes of a task that has no cgroup.
type Session struct {
	// CPU includes that of children that have been waited for.
	CPU time.Duration
	// Resident counts shared pages and mapped files in full, and so only bounds the working set.
	Resident int64
	pids     []int
}

// MeasureSessions fills in sessions, by the pids of their leaders, in one pass over /proc.
func MeasureSessions(sessions map[int]*Session) {
	all, _ := procfs.AllProcs()
	for _, process := range all {
		id, _ := unix.Getsid(process.PID)
		if session := sessions[id]; session != nil {
			if stat, err := process.Stat(); err == nil {
				session.CPU += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
				session.Resident += int64(stat.ResidentMemory())
				session.pids = append(session.pids, process.PID)
			}
		}
	}
}

// WorkingSet counts a page that a fork has shared once. It walks page tables, so it is slow.
func (s *Session) WorkingSet() (bytes int64) {
	for _, pid := range s.pids {
		dir := "/proc/" + strconv.Itoa(pid)
		size := field(read(dir, "smaps_rollup"), "Pss_Anon:", "Pss_Shmem:")
		if size == 0 { // The kernel is old, or the process has made itself private.
			size = field(read(dir, "status"), "RssAnon:", "RssShmem:")
		}
		bytes += size * cell.KiB
	}
	return bytes
}

// Written returns what processes, and the children that they have waited for, have sent to disks.
func Written(pids []int) (bytes int64) {
	for _, pid := range pids {
		counts := read("/proc/"+strconv.Itoa(pid), "io")
		bytes += field(counts, "write_bytes:") - field(counts, "cancelled_write_bytes:")
	}
	return bytes
}
