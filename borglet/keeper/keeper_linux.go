package keeper

import (
	"encoding/gob"
	"errors"
	"io/fs"
	"log"
	"net"
	"os"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"

	"borgcell/borglet/internal/mailbox"
	"borgcell/borglet/isolate"
)

const (
	// listenerFD is where the keeper finds the socket that the borglet made for it.
	listenerFD = 3
	// parallelStarts keeps the threads that fork supplied with cgroups and files.
	parallelStarts = 2 * spawningThreads
)

// RunIfInvoked becomes the keeper, and never returns, if this process was started as one.
// It must come first in the main function of every program that starts a borglet.
func RunIfInvoked() {
	if len(os.Args) != 4 || os.Args[0] != processName {
		return
	}
	log.Fatal(run(Folders{Home: os.Args[1], Logs: os.Args[2], Work: os.Args[3]}))
}

type keeper struct {
	folders  Folders
	boot     string
	binary   binary
	listener *net.UnixListener
	spawner  *spawner
	names    names
	// reap wakes the reaper. It also receives SIGCHLD.
	reap chan os.Signal

	// mu is held across wait, so that a pid in children is always ours to signal.
	mu       sync.Mutex
	launches map[Key]*launch
	children map[int]*launch
	births   map[*birth]struct{}
	// ending holds launches whose main process is gone, until the rest of their session is.
	ending map[*launch]struct{}
	// events is nil while no borglet is connected.
	events *mailbox.Box[Event]
	// tree is nil on a machine without cgroups.
	tree    *isolate.Tree
	standIn *standIn
}

func run(folders Folders) error {
	_ = os.WriteFile("/proc/self/comm", []byte(processName), 0) // Otherwise ps calls it "exe".
	_ = isolate.SetOOMScore(isolate.DaemonOOMScore)             // Without the right to, it is as safe as prod.
	past, err := readHandover()
	if err != nil {
		return err
	}
	inherited := os.NewFile(uintptr(past.Listener), "socket")
	listener, err := net.FileListener(inherited)
	if err = errors.Join(err, inherited.Close(), shedInheritance()); err != nil {
		return err
	}
	// Orphans of tasks come to the keeper, rather than to an init that may never reap them.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		log.Printf("orphans of tasks will go to init: %v", err)
	}
	k := &keeper{
		folders:  folders,
		listener: listener.(*net.UnixListener),
		reap:     make(chan os.Signal, 1),
		names:    names{covers: map[string]*cover{}},
		launches: map[Key]*launch{},
		children: map[int]*launch{},
		births:   map[*birth]struct{}{},
		ending:   map[*launch]struct{}{},
	}
	if k.boot, err = BootID(); err != nil {
		return err
	}
	if k.binary, err = runningBinary(); err != nil {
		return err
	}
	if k.spawner, err = newSpawner(folders.Work); err != nil {
		return err
	}
	signal.Notify(k.reap, unix.SIGCHLD)
	connection, err := k.takeOver(past)
	if err != nil {
		return err
	}
	go k.keepNames()
	go k.runReaper() // Only now, or it would take the exits of children that it does not know.
	// One connection at a time: all that a dead borglet asked for is done before its successor asks what was.
	for {
		k.serve(connection)
		if connection, err = k.listener.AcceptUnix(); err != nil {
			return err
		}
	}
}

func (k *keeper) serve(connection *net.UnixConn) {
	defer k.setEvents(nil)
	encoder, err := k.greet(connection)
	if err != nil {
		connection.Close()
		return
	}
	events := mailbox.New[Event]()
	defer events.Close()
	go transmit(events, func(event Event) error { return encoder.Encode(event) }, connection)
	k.setEvents(events)
	// Launches that come in a row overlap. Anything else waits for them, and so finds them started.
	var starting sync.WaitGroup
	defer starting.Wait()
	ahead := expected{}
	defer func() {
		for _, g := range ahead {
			k.scrap(g)
		}
	}()
	turns := make(chan struct{}, parallelStarts)
	reader := &rightsReader{socket: connection}
	defer reader.close()
	for decoder := gob.NewDecoder(reader); ; {
		var r request
		if decoder.Decode(&r) != nil {
			return
		}
		switch r.Op {
		case opExpect:
			ahead[r.Key] = k.lay(r.Key, r.Command)
			continue
		case opForget:
			k.scrap(ahead.take(r.Key))
			continue
		}
		if r.Op == opAdmit {
			r.files = reader.take()
		}
		if r.Op != opLaunch {
			starting.Wait()
		}
		if l := k.handle(r); l != nil {
			turns <- struct{}{}
			g := ahead.take(r.Key)
			starting.Go(func() {
				k.startOn(g, l, r.Command)
				<-turns
			})
		}
	}
}

func (k *keeper) setEvents(events *mailbox.Box[Event]) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.events = events; events == nil {
		k.killGuests()
	}
	k.changeGuard()
	k.exitIfIdle()
}

func (k *keeper) exitIfIdle() {
	if k.events == nil && len(k.launches) == 0 {
		if k.tree != nil {
			k.tree.Release()
		}
		os.Exit(0)
	}
}

// handle returns a new launch for the caller to start, if that is what is asked.
func (k *keeper) handle(r request) (unstarted *launch) {
	k.mu.Lock()
	defer k.mu.Unlock()
	l := k.launches[r.Key]
	switch {
	case r.Op == opHoldTree:
		k.holdTree(r.Tree, r.RAM)
	case r.Op == opCondemn && l != nil:
		k.condemn(l, r.Verdict)
	case r.Op == opResized && l != nil:
		l.resized(r.Limits)
	case r.Op == opStop && l != nil:
		k.stop(l, r.Grace)
	case r.Op == opSignal && l != nil:
		k.signalMain(l, r.Signal)
	case r.Op == opWatch && l != nil:
		l.watched.Store(true)
		if l.capture != nil && l.capture.Beyond(r.Seen) && l.watched.Swap(false) {
			k.tell(Output, l)
		}
	case r.Op != opLaunch && r.Op != opQuery:
		k.handleForParts(r)
	case l != nil:
		k.tellAlive(l)
	default:
		l = &launch{key: r.Key, dir: k.folders.Launch(r.Key)}
		var err error
		switch l.record, err = readRecord(l.dir); {
		case !errors.Is(err, fs.ErrNotExist):
			k.adopt(l)
		case r.Op == opLaunch:
			k.launches[l.key] = l
			return l
		default:
			k.tell(Absent, l)
		}
	}
	return nil
}

// tell drops the event if no borglet is connected. The next one asks.
func (k *keeper) tell(kind EventKind, l *launch) {
	if k.events != nil && (kind != Running || l.Starting == "") {
		k.events.Put(Event{Kind: kind, Key: l.key, Process: l.Process, Forgotten: l.command == nil && (kind == Running || kind == Stuck || kind == Closing)})
	}
}

func (k *keeper) tellAlive(l *launch) {
	switch {
	case l.closing && len(l.sidecars) > 0:
		k.tell(Closing, l)
	case l.Held:
		k.tell(Held, l)
	case l.stuck:
		k.tell(Stuck, l)
	case l.PID != 0:
		k.tell(Running, l)
	}
}
