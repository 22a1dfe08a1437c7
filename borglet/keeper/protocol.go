// Package keeper is the one small process per machine that is the parent of all
// tasks. It copies their output and records their exits, so that the borglet
// can be killed or upgraded without tasks noticing.
//
// The keeper holds no policy, and nothing that it cannot read back from each
// launch's folder. If it is killed, its successor adopts the tasks from there.
//
// A borglet of another binary has the keeper exec that one, so tasks stay its children.
package keeper

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"borgcell/borglet/internal/mailbox"
	"borgcell/borglet/isolate"
	"borgcell/borglet/logs"
	"borgcell/cell"
)

// processName is the keeper's argv[0]. It does not contain "borglet", so that
// killing the borglet by name spares it.
const processName = "borg-keeper"

// protocolVersion rises only for a change that gob cannot bridge: fields may be added without it.
const protocolVersion = 4

// Folders says where a keeper works. All are absolute, without symbolic links.
type Folders struct {
	// Home holds its socket and its own log.
	Home string
	// Logs holds a folder for each placement, and in it one for each launch.
	Logs string
	// Work holds the tasks' working folders.
	Work string
}

// Key names one launch.
type Key struct {
	Placement uint64
	Restarts  uint32
	// Part is empty for the task itself.
	Part string
}

// Placement returns the folder that holds all launches of a placement.
func (f Folders) Placement(id uint64) string {
	return filepath.Join(f.Logs, strconv.FormatUint(id, 10))
}

// Launch returns the folder of a launch's logs and record.
func (f Folders) Launch(key Key) string {
	return filepath.Join(f.Placement(key.Placement), strconv.FormatUint(uint64(key.Restarts), 10), key.Part)
}

// Command is a process to start.
type Command struct {
	// Argv[0] is looked up in the PATH of Env.
	Argv, Env []string
	Dir       string
	// UID is the user to run as. Zero means the keeper's own, which a root keeper refuses.
	UID uint32
	// GIDs go with a UID: its group, and then any others.
	GIDs  []uint32
	Limit Limit
	// Group is nil on a machine without cgroups.
	Group    *isolate.Group
	OOMScore int
	// Launches of one Scope see the same shared memory. With none, a launch has its own.
	Scope string
	// Views take a mount namespace. A launch without one sees the host's files as they are.
	Views []View
	// Container needs a Group and a UID.
	Container *Container
	// Sidecars start in this order, before the process, and outside its container.
	Sidecars []Sidecar

	entry entry
	// awaited is set by the keeper if the launch was expected, and grouped if its cgroup has been made.
	awaited, grouped bool
}

// View is a folder of the host that a launch sees at its own path, even if that is otherwise hidden from tasks.
type View struct {
	// Path has no links.
	Path     string
	ReadOnly bool
	// Inside, if set, is where a container sees it instead.
	Inside string
}

// Limit bounds a launch. The keeper enforces it, so that it holds while there is no borglet.
type Limit struct {
	// Time runs from the start to SIGTERM. Zero means for ever.
	Time time.Duration `json:"time"`
	// Grace runs from then to SIGKILL.
	Grace time.Duration `json:"grace"`
}

// NoCode is the Code of an End whose exit status is not known.
const NoCode = -1

// End says how a launch ended.
type End struct {
	Cause  cell.Exit_Cause `json:"cause"`
	Code   int32           `json:"code"`
	Reason string          `json:"reason"`
	AtMS   int64           `json:"at_ms"`
}

// Process is what is known of a launch.
type Process struct {
	PID       int   `json:"pid,omitempty"`
	StartedMS int64 `json:"started_ms,omitempty"`
	// Stopped is set if it was told to stop before it ended, and TimedOutMS if its limit came first.
	Stopped    bool  `json:"stopped,omitempty"`
	TimedOutMS int64 `json:"timed_out_ms,omitempty"`
	// Killed is set if either took SIGKILL.
	Killed bool `json:"killed,omitempty"`
	End    *End `json:"end,omitempty"`
	// Verdict is set if the borglet had it killed.
	Verdict *Verdict `json:"verdict,omitempty"`
	// Group is its cgroup, if it has one, and Account what that said at the end.
	Group   *isolate.Group   `json:"group,omitempty"`
	Account *isolate.Account `json:"account,omitempty"`
	// Begun counts the sidecars that have been started, and SidecarExits how often one has died since.
	Begun           int    `json:"begun,omitempty"`
	SidecarExits    int    `json:"sidecar_exits,omitempty"`
	LastSidecarExit string `json:"last_sidecar_exit,omitempty"`
	// Outlived is set for a guest that was killed because its task had ended.
	Outlived bool `json:"-"`
}

// Verdict is why the borglet has a launch killed. The keeper records it first, so that it survives the borglet.
type Verdict struct {
	Cause  cell.Exit_Cause `json:"cause"`
	Reason string          `json:"reason"`
}

// EventKind is the sort of thing that a keeper tells.
type EventKind int

// The kinds.
const (
	// Absent answers a query about a launch that never happened.
	Absent EventKind = iota
	Running
	// Stuck is Running, long after SIGKILL.
	Stuck
	// Ended means that no process of the launch is left, and all its output is stored.
	Ended
	// Output answers a watch.
	Output
	// Held means that the main process waits for its sidecars, and Closing that only they are left.
	Held
	Closing
	// Vacated comes before Ended, for a launch that was expected and has ended by itself: no process is left, so the next need not wait for the clearing up.
	Vacated
)

// Event is news of a launch.
type Event struct {
	Kind    EventKind
	Key     Key
	Process Process
	// Forgotten means that no part can be started until Remind.
	Forgotten bool
}

type operation int

const (
	opQuery operation = iota
	opLaunch
	opStop
	opWatch
	opCondemn
	opHoldTree
	opAdmit
	opInterrupt
	opProceed
	opRemind
	opSignal
	opResized
	opExpect
	opForget
)

type request struct {
	Op      operation
	Key     Key
	Command Command
	Grace   time.Duration
	Seen    logs.Offsets
	Verdict Verdict
	Limits  isolate.Limits
	Tree    isolate.Cgroup
	RAM     int64
	Guest   Guest
	Begun   int
	// files travel beside it.
	files  []*os.File
	Signal string
}

// greeting is the first thing that a keeper sends. The borglet answers with one byte, and only then does the
// protocol begin. This much is the same in every version, so that any borglet can upgrade any keeper.
type greeting struct {
	Version int
	PID     int
	Binary  binary
	// Problem says why the keeper could not become the binary that it was just sent.
	Problem string
	// NoResolver says why the cell's names do not resolve inside tasks.
	NoResolver string
}

// The answers to a greeting.
const (
	answerProceed byte = iota
	// answerUpgrade comes with an open binary. Another greeting follows.
	answerUpgrade
)

// ownBinary works even after the file has been replaced.
const ownBinary = "/proc/self/exe"

// binary identifies a program's file. No other can get its inode while it runs.
type binary struct{ Device, Inode uint64 }

func runningBinary() (binary, error) {
	var stat syscall.Stat_t
	err := syscall.Stat(ownBinary, &stat)
	return binary{uint64(stat.Dev), stat.Ino}, os.NewSyscallError("stat "+ownBinary, err) //nolint:unconvert // Its type varies.
}

// transmit writes a box's items until it is closed. Neither side ever waits
// for the other to read, so a frozen borglet cannot hold up tasks.
func transmit[T any](box *mailbox.Box[T], encode func(T) error, connection io.Closer) {
	defer connection.Close()
	defer box.Close()
	for items := box.Take(); items != nil; items = box.Take() {
		for _, item := range items {
			if encode(item) != nil {
				return
			}
		}
	}
}
