package keeper

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"borgcell/borglet/internal/mailbox"
	"borgcell/borglet/isolate"
	"borgcell/borglet/logs"
)

const (
	logName         = "keeper.log"
	greetingTimeout = 20 * time.Second
	// A keeper may be on its way out just as it is called, so one failure proves nothing.
	connectAttempts = 3
)

// Conn is the borglet's connection to its keeper. Requests never wait. They
// are carried out in order, or dropped if the connection breaks.
//
// A keeper exits once it has neither a connection nor a task.
type Conn struct {
	// PID is the keeper's.
	PID int
	// Upgraded is set if the keeper ran another binary than this process. Outdated says why it still does.
	Upgraded bool
	Outdated string
	// NoResolver says why the cell's names do not resolve inside tasks, or is empty.
	NoResolver string

	socket   *net.UnixConn
	events   *gob.Decoder
	requests *mailbox.Box[request]
	// reaped is closed when a keeper that this connection started has exited. It is nil for an adopted one.
	reaped chan struct{}
}

// Connect reaches the keeper of the folders, and starts one at the site if there is none.
// The caller must see to it that nobody else does so at the same time.
// The keeper holds the tree too, unless that is nil.
func Connect(folders Folders, site isolate.Site, tree *isolate.Tree) (conn *Conn, err error) {
	for range connectAttempts {
		if conn, err = connect(folders, site); err == nil {
			if tree != nil {
				conn.requests.Put(request{Op: opHoldTree, Tree: tree.Top, RAM: tree.RAM})
			}
			return conn, nil
		}
	}
	return nil, fmt.Errorf("reaching the keeper (see %s): %w", filepath.Join(folders.Home, logName), err)
}

func connect(folders Folders, site isolate.Site) (*Conn, error) {
	home, err := os.Open(folders.Home)
	if err != nil {
		return nil, err
	}
	defer home.Close()
	// The real path may be too long for a socket's address.
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/socket", home.Fd())}
	c := &Conn{requests: mailbox.New[request]()}
	c.socket, err = net.DialUnix("unix", nil, address)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		err = c.startKeeper(folders, site, address)
	}
	if err != nil {
		return nil, err
	}
	if err := c.shakeHands(); err != nil {
		return nil, errors.Join(err, c.socket.Close())
	}
	go transmit(c.requests, requestEncoder(c.socket), c.socket)
	return c, nil
}

// startKeeper hands a new keeper a listener on which this connection already
// waits, so neither side has to watch for the other to become ready.
func (c *Conn) startKeeper(folders Folders, site isolate.Site, address *net.UnixAddr) error {
	_ = os.Remove(address.Name) // If that mattered, listening fails.
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	inherited, err := listener.File()
	if err != nil {
		return err
	}
	defer inherited.Close()
	log, err := os.OpenFile(filepath.Join(folders.Home, logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if c.socket, err = net.DialUnix("unix", nil, address); err != nil {
		return err
	}
	keeper := &exec.Cmd{
		Path:        ownBinary,
		Args:        []string{processName, folders.Home, folders.Logs, folders.Work},
		Env:         []string{},
		Dir:         "/",
		Stderr:      log,
		ExtraFiles:  []*os.File{inherited},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := keeper.Start(); err != nil {
		return errors.Join(err, c.socket.Close())
	}
	c.reaped = make(chan struct{})
	go func() {
		_ = keeper.Wait() // Its death shows as a broken connection.
		close(c.reaped)
	}()
	// It starts nothing before the handshake, and exits if there is none.
	if err := site.Admit(keeper.Process.Pid); err != nil {
		return errors.Join(err, c.socket.Close())
	}
	return nil
}

// shakeHands brings the keeper to this process's binary. Failing that, one that speaks the same protocol will do.
func (c *Conn) shakeHands() error {
	_ = c.socket.SetReadDeadline(time.Now().Add(greetingTimeout))
	own, err := runningBinary()
	if err != nil {
		return err
	}
	hello, err := c.awaitGreeting()
	if err == nil && hello.Binary != own {
		if unsent := c.sendBinary(); unsent != nil {
			hello.Problem = unsent.Error()
		} else {
			hello, err = c.awaitGreeting()
		}
		c.Upgraded, c.Outdated = true, hello.Problem
	}
	if err != nil {
		return err
	}
	if hello.Version != protocolVersion {
		return fmt.Errorf("it speaks protocol %d, not %d, and cannot be upgraded (%s): kill process %d, which stops no task", hello.Version, protocolVersion, hello.Problem, hello.PID)
	}
	c.PID, c.NoResolver = hello.PID, hello.NoResolver
	_, err = c.socket.Write([]byte{answerProceed})
	return errors.Join(err, c.socket.SetReadDeadline(time.Time{}))
}

func (c *Conn) awaitGreeting() (hello greeting, err error) {
	c.events = gob.NewDecoder(c.socket)
	err = c.events.Decode(&hello)
	return hello, err
}

func (c *Conn) sendBinary() error {
	file, err := os.Open(ownBinary)
	if err != nil {
		return err
	}
	defer file.Close()
	_, _, err = c.socket.WriteMsgUnix([]byte{answerUpgrade}, syscall.UnixRights(int(file.Fd())), nil)
	return err
}

// Launch starts a process, unless that launch has been tried before. Its folder
// must have been made by logs.Create. The answer is Running or Ended.
func (c *Conn) Launch(key Key, command Command) {
	c.requests.Put(request{Op: opLaunch, Key: key, Command: command})
}

// Query asks how a launch stands, and makes the keeper adopt it if an earlier keeper started it.
func (c *Conn) Query(key Key) { c.requests.Put(request{Op: opQuery, Key: key}) }

// Stop sends SIGTERM, and SIGKILL after grace. Repeating it can only bring the SIGKILL forward.
func (c *Conn) Stop(key Key, grace time.Duration) {
	c.requests.Put(request{Op: opStop, Key: key, Grace: grace})
}

// Signal sends a signal, named as "HUP" is, to the main process of a launch that has not been told to stop.
func (c *Conn) Signal(key Key, name string) {
	c.requests.Put(request{Op: opSignal, Key: key, Signal: name})
}

// Condemn sends SIGKILL at once, and has the launch end with the verdict.
func (c *Conn) Condemn(key Key, verdict Verdict) {
	c.requests.Put(request{Op: opCondemn, Key: key, Verdict: verdict})
}

// Resized records the new limits of a launch's cgroup, by which its end is judged.
func (c *Conn) Resized(key Key, limits isolate.Limits) {
	c.requests.Put(request{Op: opResized, Key: key, Limits: limits})
}

// Watch asks for one Output event once a running launch has output past seen.
func (c *Conn) Watch(key Key, seen logs.Offsets) {
	c.requests.Put(request{Op: opWatch, Key: key, Seen: seen})
}

// Receive waits for the next event. An error means that the connection is over.
func (c *Conn) Receive() (Event, error) {
	var event Event
	err := c.events.Decode(&event)
	return event, err
}

// Close hangs up, and may be called while Receive waits.
func (c *Conn) Close() {
	c.requests.Close()
	c.socket.Close()
}

// AwaitExit waits, after Close, for a keeper that has no tasks to exit.
func (c *Conn) AwaitExit(timeout time.Duration) error {
	exited := c.reaped
	if exited == nil {
		exited = watchExit(c.PID)
	}
	select {
	case <-exited:
		return nil
	case <-time.After(timeout):
		return fmt.Errorf("the keeper, process %d, has not exited", c.PID)
	}
}

// Expect has the keeper do ahead what it can for a launch that has no container and no scope. Launch or Forget must follow.
func (c *Conn) Expect(key Key, command Command) {
	c.requests.Put(request{Op: opExpect, Key: key, Command: command})
}

// Forget undoes Expect.
func (c *Conn) Forget(key Key) { c.requests.Put(request{Op: opForget, Key: key}) }
