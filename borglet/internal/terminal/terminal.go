// Package terminal makes pseudo-terminals whose reads can be given a deadline.
package terminal

import (
	"errors"
	"math"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Open returns the two ends of a new terminal: that of its user, and that of its programs.
func Open() (user, programs *os.File, err error) {
	blocking, programs, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	// Go's poller takes only a file that does not block when it is made.
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, errors.Join(err, programs.Close())
	}
	_ = unix.SetNonblock(fd, true) // It fails only for a closed one.
	return os.NewFile(uintptr(fd), "terminal"), programs, nil
}

// Resize does nothing to a terminal that is closed.
func Resize(user *os.File, rows, columns uint32) {
	size := &unix.Winsize{Row: uint16(min(rows, math.MaxUint16)), Col: uint16(min(columns, math.MaxUint16))}
	if raw, err := user.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) })
	}
}

// EndInput types Ctrl-D twice, since the first may only end a line.
func EndInput(user *os.File) { _, _ = user.WriteString("\x04\x04") }
