package keeper

import (
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/borglet/isolate"
)

const (
	// handoverVariable has the number of the open file in which a keeper finds its handover.
	handoverVariable = "BORG_KEEPER_HANDOVER"
	// settleWait bounds how long an upgrade waits for launches whose end is being recorded.
	settleWait = 5 * time.Second
)

// handover is what a keeper tells the binary that it becomes. Any version may read any other's, so fields are only added.
type handover struct {
	Listener   int `json:"listener"`
	Connection int `json:"connection"`
	// Files are all that were left open. The FIFOs are among them, since a
	// FIFO that nobody holds loses what is in it, and a task may exit meanwhile.
	Files    []int                  `json:"files"`
	Tree     *isolate.Cgroup        `json:"tree"`
	RAM      int64                  `json:"ram"`
	Launches []handedLaunch         `json:"launches"`
	Scopes   map[string]handedScope `json:"scopes"`
	// Resolver is its sockets for UDP and TCP.
	Resolver *[2]int `json:"resolver"`
}

type handedLaunch struct {
	Key    Key    `json:"key"`
	Record record `json:"record"`
	Scope  string `json:"scope"`
	// Followed means that its main process is a child, or that only other processes are left.
	Followed bool `json:"followed"`
	Warned   bool `json:"warned"`
	Killed   bool `json:"killed"`
	// Grace is what is left of it, during a stop.
	Grace   *time.Duration `json:"grace"`
	Command *Command       `json:"command"`
}

type handedScope struct {
	Namespaces [2]int `json:"namespaces"`
	Launches   int    `json:"launches"`
}

// greet returns once the borglet has accepted this keeper. It never does if the keeper is upgraded.
func (k *keeper) greet(connection *net.UnixConn) (*gob.Encoder, error) {
	hello := greeting{Version: protocolVersion, PID: os.Getpid(), Binary: k.binary, NoResolver: k.reviseNames()}
	for {
		encoder := gob.NewEncoder(connection)
		if err := encoder.Encode(hello); err != nil {
			return nil, err
		}
		answer, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
		_, size, _, _, err := connection.ReadMsgUnix(answer, rights)
		if err != nil || answer[0] == answerProceed {
			return encoder, err
		}
		program, err := receivedFile(rights[:size])
		if err == nil {
			err = k.upgrade(program, connection)
			_ = unix.Close(program)
		}
		log.Printf("upgrading: %v", err)
		hello.Problem = err.Error()
	}
}

func receivedFile(rights []byte) (int, error) {
	if files := receivedFiles(rights); len(files) == 1 {
		return files[0], nil
	}
	return 0, errors.New("no binary came with the request")
}

// upgrade returns only if it fails, and has then changed nothing. It holds the
// lock across the exec, so a child that exits meanwhile waits as a zombie for the new binary.
func (k *keeper) upgrade(program int, connection *net.UnixConn) error {
	k.names.mu.Lock()
	defer k.names.mu.Unlock()
	k.lockWhenSettled()
	defer k.mu.Unlock()
	h := &handover{}
	h.Listener, h.Connection = h.keep(k.listener), h.keep(connection)
	k.names.handOver(h)
	if k.tree != nil {
		h.Tree, h.RAM = &k.tree.Top, k.tree.RAM
	}
	for _, l := range k.launches {
		if l.key.isGuest() { // It has been killed, and the next binary clears up.
			continue
		}
		for _, s := range l.sidecars {
			if feed := s.feed; feed != nil {
				h.keep(feed.Pause())
				defer feed.Resume()
			}
		}
		_, ending := k.ending[l]
		handed := handedLaunch{Key: l.key, Record: l.record, Followed: ending || k.children[l.PID] == l, Warned: l.warned, Killed: l.killed, Command: l.command}
		if !l.killAt.IsZero() {
			handed.Grace = new(time.Until(l.killAt))
		}
		if !l.finished {
			handed.Scope = l.scope
		}
		if h.Launches = append(h.Launches, handed); l.capture != nil {
			for _, fifo := range l.capture.Pause() {
				h.keep(fifo)
			}
			defer l.capture.Resume()
		}
	}
	shm := &k.spawner.shm
	shm.mu.Lock()
	defer shm.mu.Unlock()
	h.Scopes = map[string]handedScope{}
	for name, s := range shm.scopes {
		h.Scopes[name] = handedScope{Namespaces: [2]int{h.keep(s.namespaces[0]), h.keep(s.namespaces[1])}, Launches: s.launches}
	}
	return h.exec(program)
}

// lockWhenSettled waits for finishing launches, whose cgroup's account would be lost half way.
func (k *keeper) lockWhenSettled() {
	for began := time.Now(); ; time.Sleep(time.Millisecond) {
		k.mu.Lock()
		finishing := false
		for _, l := range k.launches {
			finishing = finishing || l.finished || l.forking
		}
		if !finishing || time.Since(began) > settleWait {
			return
		}
		k.mu.Unlock()
	}
}

// keep notes a file to be left open, unless it is closed already, and returns its number.
func (h *handover) keep(file syscall.Conn) (number int) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { number, h.Files = int(fd), append(h.Files, int(fd)) })
	}
	return number
}

func (h *handover) exec(program int) error {
	fd, err := unix.MemfdCreate("handover", 0)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "handover")
	defer file.Close()
	if err := json.NewEncoder(file).Encode(h); err != nil {
		return err
	}
	defer h.closeOnExec()
	for _, kept := range h.Files {
		if _, err := unix.FcntlInt(uintptr(kept), unix.F_SETFD, 0); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
	}
	return os.NewSyscallError("exec", syscall.Exec(fmt.Sprint("/proc/self/fd/", program), os.Args, []string{fmt.Sprint(handoverVariable, "=", fd)}))
}

func (h *handover) closeOnExec() {
	for _, fd := range h.Files {
		unix.CloseOnExec(fd)
	}
}

// readHandover gives a keeper that was started afresh one with only a listener.
func readHandover() (*handover, error) {
	h := &handover{Listener: listenerFD}
	fd, err := strconv.Atoi(os.Getenv(handoverVariable))
	if err != nil {
		return h, nil // It is not set.
	}
	file := os.NewFile(uintptr(fd), "handover")
	defer file.Close()
	if _, err = file.Seek(0, io.SeekStart); err == nil {
		err = json.NewDecoder(file).Decode(h)
	}
	h.closeOnExec()
	return h, err
}

// takeOver goes on where the handover leaves off, and returns the first connection to serve.
func (k *keeper) takeOver(h *handover) (*net.UnixConn, error) {
	if h.Connection == 0 {
		return k.listener.AcceptUnix()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	taken := map[int]bool{h.Listener: true, h.Connection: true}
	open := func(fd int) *os.File {
		taken[fd] = true
		return os.NewFile(uintptr(fd), "handed over")
	}
	for name, s := range h.Scopes {
		k.spawner.shm.scopes[name] = &scope{namespaces: namespaces{open(s.Namespaces[0]), open(s.Namespaces[1])}, launches: s.Launches}
	}
	if h.Resolver != nil {
		k.names.inherit(open(h.Resolver[0]), open(h.Resolver[1]))
	}
	if h.Tree != nil {
		k.holdTree(*h.Tree, h.RAM)
	}
	// Parts come first, so that their tasks find them.
	slices.SortStableFunc(h.Launches, func(a, b handedLaunch) int { return cmp.Compare(b.Key.Part, a.Key.Part) })
	for _, handed := range h.Launches {
		k.inherit(handed)
	}
	for _, fd := range h.Files {
		if !taken[fd] {
			_ = unix.Close(fd)
		}
	}
	k.changeGuard()
	k.wakeReaper()
	socket := open(h.Connection)
	defer socket.Close()
	connection, err := net.FileConn(socket)
	if err != nil {
		return nil, err
	}
	return connection.(*net.UnixConn), nil
}

func (k *keeper) inherit(handed handedLaunch) {
	l := &launch{record: handed.Record, key: handed.Key, dir: k.folders.Launch(handed.Key), scope: handed.Scope, warned: handed.Warned}
	if l.command = handed.Command; handed.Followed {
		k.follow(l)
	} else {
		k.adopt(l)
	}
	if handed.Killed && !l.finished {
		k.kill(l)
	} else if handed.Grace != nil {
		k.killAfter(l, *handed.Grace)
	}
}

// follow is adopt for a launch that this process has never lost sight of.
func (k *keeper) follow(l *launch) {
	k.launches[l.key] = l
	k.resumeParts(l)
	if err := k.startCapture(l); err != nil {
		log.Printf("placement %d has lost its output: %v", l.key.Placement, err)
	}
	if l.Group != nil {
		l.witness = l.Group.Witness()
	}
	if l.End != nil {
		k.ending[l] = struct{}{}
		return
	}
	if k.children[l.PID] = l; l.Starting != "" {
		l.birth = &birth{unclaimed: map[int]unix.WaitStatus{}}
		k.births[l.birth] = struct{}{}
	}
	k.enforceLimit(l)
}
