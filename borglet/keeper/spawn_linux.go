package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"borgcell/borglet/logs"
)

// spawner starts every task from one thread, because what tasks are to inherit
// belongs to a thread: the mount namespace, no_new_privs and the signal mask.
type spawner struct {
	calls chan func()
	stdin *os.File
}

func newSpawner(work string) (*spawner, error) {
	stdin, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	s := &spawner{calls: make(chan func()), stdin: stdin}
	onOwnThread(func() {
		for call := range s.calls {
			call()
		}
	})
	s.call(func() {
		err = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
		if err == nil && os.Geteuid() == 0 {
			err = errors.Join(expose(work), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		}
	})
	return s, err
}

func (s *spawner) call(f func()) {
	done := make(chan struct{})
	s.calls <- func() {
		defer close(done)
		f()
	}
	<-done
}

// spawn starts a command in a new session, with its output going to the FIFOs
// in dir. It returns either the pid or why there is none.
func (s *spawner) spawn(command Command, dir string) (pid int, failure *End) {
	attributes := &syscall.ProcAttr{
		Dir:   command.Dir,
		Env:   command.Env,
		Files: []uintptr{s.stdin.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	}
	if command.UID != 0 {
		attributes.Sys.Credential = &syscall.Credential{Uid: command.UID, Gid: command.UID}
	} else if os.Geteuid() == 0 {
		return 0, machineFault(errors.New("tasks never run as root"))
	}
	for _, path := range logs.FIFOs(dir) {
		// Being its own reader, the task gets no SIGPIPE while there is no keeper.
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, machineFault(&fs.PathError{Op: "open", Path: path, Err: err})
		}
		defer unix.Close(fd)
		attributes.Files = append(attributes.Files, uintptr(fd))
	}
	s.call(func() { pid, failure = execute(command, attributes) })
	return pid, failure
}

// shedInheritance drops what the keeper got from whoever started the borglet,
// and would pass on to tasks: open files, ignored signals and the umask.
func shedInheritance() error {
	unix.Umask(0o022)
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		// Whatever Go opened is close-on-exec.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return restoreIgnoredSignals()
}

// restoreIgnoredSignals goes to the kernel, since os/signal will not touch some of them.
func restoreIgnoredSignals() error {
	const signals, ignore = 64, 1
	// The kernel's struct sigaction, of which only the handler matters. All zeros is the default action.
	type action struct {
		handler uintptr
		_       [4]uint64
	}
	for signal := uintptr(1); signal <= signals; signal++ {
		var current, standard action
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&current)), signals/8, 0, 0)
		if errno == 0 && current.handler == ignore {
			_, _, errno = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&standard)), 0, signals/8, 0, 0)
		}
		if errno != 0 {
			return fmt.Errorf("restoring signal %d: %w", signal, errno)
		}
	}
	return nil
}
