package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"borgcell/borglet/isolate"
	"borgcell/borglet/logs"
	"borgcell/cell"
)

// privateFiles is the tasks' umask. It keeps what they write outside their folders, as in /tmp, from other owners.
const privateFiles = 0o077

// spawningThreads is more than one because a fork holds its thread until the child has had a turn on a processor.
const spawningThreads = 3

// spawner starts tasks from threads that do nothing else, because what tasks are to inherit
// belongs to a thread: the mount namespace, no_new_privs, the signal mask and v1 cgroups.
type spawner struct {
	calls    chan func(*spawningThread)
	stdin    *os.File
	shm      sharedMemory
	oomScore *isolate.OOMScoreLoan
	// homes are those of the threads that have one.
	homes []*namespaces
}

type spawningThread struct {
	door isolate.Door
	// home is nil without the right to mount.
	home *namespaces
}

func newSpawner(work string) (*spawner, error) {
	stdin, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	s := &spawner{calls: make(chan func(*spawningThread)), stdin: stdin, shm: sharedMemory{scopes: map[string]*scope{}}, oomScore: isolate.NewOOMScoreLoan()}
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + spawningThreads) // Go counts a thread that waits in a fork as running.
	ready := make(chan error)
	for i := 0; i < spawningThreads && err == nil; i++ {
		onOwnThread(func() {
			thread := &spawningThread{}
			err := thread.settle(work)
			if thread.home != nil {
				s.homes = append(s.homes, thread.home)
			}
			ready <- err
			for call := range s.calls {
				call(thread)
			}
		})
		err = <-ready
	}
	return s, err
}

func (t *spawningThread) settle(work string) error {
	err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
	if err == nil && os.Geteuid() == 0 {
		err = errors.Join(expose(work), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		t.home = detachNamespaces(work)
	}
	unix.Umask(privateFiles)
	return err
}

func (s *spawner) call(f func(*spawningThread)) {
	done := make(chan struct{})
	s.calls <- func(thread *spawningThread) {
		defer close(done)
		f(thread)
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
		attributes.Sys.Credential = &syscall.Credential{Uid: command.UID, Gid: command.GIDs[0], Groups: command.GIDs[1:]}
	} else if os.Geteuid() == 0 {
		return 0, machineFault(errors.New("tasks never run as root"))
	}
	for i, file := range command.entry.files {
		attributes.Files = append(attributes.Files[:i], file.Fd())
	}
	if attributes.Sys.Setctty = command.entry.terminal; command.entry.guest {
		attributes.Sys.Pdeathsig = syscall.SIGKILL
	}
	fifos := logs.FIFOs(dir)
	for _, path := range fifos[len(attributes.Files)-1:] {
		// Being its own reader, the task gets no SIGPIPE while there is no keeper.
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return 0, machineFault(&fs.PathError{Op: "open", Path: path, Err: err})
		}
		defer unix.Close(fd)
		attributes.Files = append(attributes.Files, uintptr(fd))
	}
	s.call(func(thread *spawningThread) { pid, failure = s.executeConfined(thread, command, attributes) })
	return pid, failure
}

// executeConfined takes on the task's namespaces, cgroup and OOM score for the moment of the
// fork. Set afterwards, they would miss a child that the task had started by then.
func (s *spawner) executeConfined(thread *spawningThread, command Command, attributes *syscall.ProcAttr) (int, *End) {
	joins := command.entry.joins
	if thread.home != nil && joins == nil {
		defer thread.home.comeBack()
		if err := s.shm.enter(command.Scope); err != nil {
			return 0, machineFault(err)
		}
		if err := showViews(command.Views); err != nil {
			return 0, endedNow(cell.Exit_REFUSED, NoCode, err.Error())
		}
	}
	defer s.oomScore.Borrow(command.OOMScore)()
	if command.Group != nil {
		leave, err := thread.door.EnterCompartment(command.Group.Cgroup, command.entry.compartment, attributes.Sys)
		defer func() {
			if err := leave(); err != nil {
				log.Fatalf("leaving a task's cgroup: %v", err) // The next keeper adopts the tasks.
			}
		}()
		if err != nil {
			return 0, machineFault(err)
		}
	}
	// Last, since a task may have arranged its mounts so that the paths above lead elsewhere.
	if thread.home != nil && joins != nil {
		defer thread.home.comeBack()
		if err := joins.enter(); err != nil {
			return 0, machineFault(err)
		}
	}
	if command.Container == nil {
		return execute(command, attributes)
	} else if thread.home == nil || command.Group == nil {
		return 0, machineFault(errors.New("a container needs cgroups and mount namespaces"))
	}
	return executeRuntime(command, attributes)
}

// shedInheritance drops what the keeper got from whoever started the borglet,
// and would pass on to tasks: open files and ignored signals.
func shedInheritance() error {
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
