package isolate

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"borgcell/cell"
)

// Witness follows a launch, to give its Account.
//
// V1 does not record whose limit an OOM kill was for. But it tells a cgroup's
// listeners when that or any ancestor runs out, so a group that has been told
// more often than its parent has run out itself.
type Witness struct {
	group *Group
	// own and parent are eventfds, or -1.
	own, parent int
}

// Witness begins to follow the group. Testify must end that.
func (g *Group) Witness() *Witness {
	w := &Witness{group: g, own: -1, parent: -1}
	if !g.V2 && g.OOMKills() == 0 {
		w.parent, w.own = listenForOOM(g.parent().dir(memory)), listenForOOM(g.dir(memory))
	}
	return w
}

func listenForOOM(dir string) int {
	control, err := open(dir+"/memory.oom_control", unix.O_RDONLY)
	if err != nil {
		return -1
	}
	defer unix.Close(control)
	events, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1
	}
	if write(dir, "cgroup.event_control", fmt.Sprint(events, control)) != nil {
		_ = unix.Close(events)
		return -1
	}
	return events
}

// drain closes an eventfd, and returns its count.
func drain(events int) uint64 {
	var count [8]byte
	if events >= 0 {
		_, _ = unix.Read(events, count[:]) // It fails at zero.
		_ = unix.Close(events)
	}
	return binary.NativeEndian.Uint64(count[:])
}

// Testify must come before the group is removed.
func (w *Witness) Testify() *Account {
	g := w.group
	own, parent := drain(w.own), drain(w.parent)
	peak := number(read(g.dir(memory), g.either("memory.max_usage_in_bytes", "memory.peak")))
	account := &Account{CPU: g.CPU(), PeakRAM: max(peak-g.Memory().Cache, 0), OOMKilled: g.OOMKills() > 0, OverProcesses: g.OutOfProcesses()}
	switch {
	case !account.OOMKilled:
		if peak > g.Limits.RAM-cell.MiB { // Page cache fills any limit, and may since have gone with its file.
			account.PeakRAM = 0
		}
	case g.V2:
		account.OverRAM = field(read(g.dir(memory), "memory.events"), "oom") > 0
	case w.own >= 0 && w.parent >= 0:
		account.OverRAM = own > parent
	default:
		account.OverRAM = peak > g.Limits.RAM-cell.MiB
	}
	return account
}
