package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/borglet/logs"
	"borgcell/cell"
)

// The wait before a sidecar is started again doubles, unless it had run steadily.
const (
	firstRevival, lastRevival = 100 * time.Millisecond, 30 * time.Second
	steadySidecar             = 10 * time.Second
)

// sidecar follows one through all its runs, which share a log. The keeper restarts it, since
// the last lines of a task's output must reach it even if that ends while there is no borglet.
type sidecar struct {
	Sidecar
	task *launch
	key  Key
	dir  string
	// present is set from when it has begun until it has ended for good.
	present bool
	// run is nil between two.
	run   *launch
	delay time.Duration
	// feed is nil unless it has more of the task's output to read.
	feed *logs.Feed
	wake chan struct{}
	// killAt is set once it is dismissed.
	killAt time.Time
}

// expectSidecars adds what they need to a launch that is being started.
func (k *keeper) expectSidecars(l *launch, made *record, command *Command) {
	made.Held, made.Sidecars, made.Views = true, command.Sidecars, command.Views
	if command.Group != nil {
		made.Compartment = new(command.Group.Compartment(mainCompartment))
	}
	command.Scope = cmp.Or(command.Scope, fmt.Sprint("launch ", l.key))
	k.listSidecars(l, command.Sidecars)
}

func (k *keeper) listSidecars(l *launch, sidecars []Sidecar) {
	for _, described := range sidecars {
		key := l.key.Sidecar(described.Name)
		l.sidecars = append(l.sidecars, &sidecar{Sidecar: described, task: l, key: key, dir: k.folders.Launch(key), wake: make(chan struct{}, 1)})
	}
}

func (s *sidecar) reads() bool { return s.Stdout || s.Stderr }

func (s *sidecar) wakeFeed() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// owner is whom its FIFOs are to belong to.
func (s *sidecar) owner() int {
	if uid := s.task.command.UID; uid != 0 {
		return int(uid)
	}
	return -1
}

// hold begins a launch whose cgroup and logs are ready, and whose sidecars come first.
func (k *keeper) hold(l *launch, made record, command Command) {
	k.mu.Lock()
	defer k.mu.Unlock()
	l.record, l.command = made, &command
	k.proceed(l)
}

// proceed starts the next sidecar of a launch that is held, or after the last its main process.
func (k *keeper) proceed(l *launch) {
	if !l.Held {
		return
	}
	if l.Begun == len(l.sidecars) {
		command := *l.command
		l.Held, command.entry.compartment = false, mainCompartment
		l.save()
		k.fork(l, command, func() { k.enforceLimit(l) })
		return
	}
	s := l.sidecars[l.Begun]
	l.Begun++
	l.save()
	err := logs.Create(s.dir, s.owner())
	if err == nil && s.reads() {
		err = logs.CreateFeed(s.dir, s.owner())
	}
	if err == nil {
		err = k.openFeed(s)
	}
	if err != nil {
		k.abandon(l, machineFault(err))
		return
	}
	s.present = true
	k.startRun(s)
}

// abandon ends a launch that is held, and so has no main process.
func (k *keeper) abandon(l *launch, end *End) {
	l.Held, l.End = false, end
	l.save()
	k.finish(l)
}

func (k *keeper) openFeed(s *sidecar) error {
	if !s.reads() {
		return nil
	}
	feed, err := logs.OpenFeed(s.task.dir, s.dir, s.Stdout, s.Stderr)
	if err != nil {
		return err
	}
	s.feed = feed
	go func() {
		feed.Run(s.wake)
		k.mu.Lock()
		defer k.mu.Unlock()
		// It has seen the end of its input. SIGTERM at once might cost it what it has yet to pass on.
		s.feed = nil
		k.endSidecarIn(s, time.Until(s.killAt)/2)
	}()
	return nil
}

func (k *keeper) startRun(s *sidecar) {
	run, command := k.newPart(s.task, s.key), s.task.inside(s.key, s.Program)
	s.run, run.dir = run, s.dir
	command.Env = slices.DeleteFunc(command.Env, func(variable string) bool { // An image's LD_PRELOAD would break the host's programs.
		return slices.Contains(s.task.ImageEnv, variable) && !slices.Contains(s.Env, variable)
	})
	if command.Scope == "" && s.task.ContainerDir == "" { // The scope was lost with a keeper.
		command.entry.joins = s.task.namespaces()
	}
	err := logs.Create(s.dir, s.owner())
	if err == nil {
		err = run.write(s.dir)
	}
	if err == nil {
		err = k.startCapture(run)
	}
	if err == nil && s.reads() {
		command.entry.files, err = openInput(logs.FeedFIFO(s.dir))
	}
	if err != nil {
		command.entry.close()
		run.End = machineFault(err)
		k.finish(run)
		return
	}
	k.fork(run, command, func() { k.sidecarStarted(s) })
}

// openInput does not wait for a writer, though reading will.
func openInput(fifo string) ([]*os.File, error) {
	fd, err := unix.Open(fifo, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: fifo, Err: err}
	}
	err = unix.SetNonblock(fd, false)
	return []*os.File{os.NewFile(uintptr(fd), fifo)}, err
}

func (k *keeper) sidecarStarted(s *sidecar) {
	switch l := s.task; {
	case !l.Held || l.sidecars[l.Begun-1] != s:
	case s.Awaited:
		k.tell(Held, l)
	default:
		k.proceed(l)
	}
}

func (k *keeper) runEnded(s *sidecar) {
	l, run := s.task, s.run
	s.run = nil
	_ = os.Remove(filepath.Join(s.dir, recordName)) // If it stays, the next keeper counts this exit again.
	reason := fmt.Sprintf("the sidecar %q: %s", s.Name, run.End.Reason)
	switch {
	case l.Held && run.PID == 0: // It will not do better next time.
		k.abandon(l, endedNow(run.End.Cause, run.End.Code, reason))
	case l.End == nil && !l.killed:
		l.SidecarExits, l.LastSidecarExit = l.SidecarExits+1, reason
		k.tellAlive(l)
	}
	if run.StartedMS != 0 && run.End.AtMS-run.StartedMS >= steadySidecar.Milliseconds() {
		s.delay = 0
	}
	k.revive(s)
}

// revive starts a sidecar again after a while. One that is dismissed comes back only for output that it has yet to read.
func (k *keeper) revive(s *sidecar) {
	s.delay = min(max(2*s.delay, firstRevival), lastRevival)
	if dismissed := !s.killAt.IsZero(); dismissed && s.feed == nil {
		k.endSidecarIn(s, 0)
		return
	} else if dismissed {
		s.delay = firstRevival
	}
	k.later(s.delay, func() {
		switch {
		case !s.present || s.run != nil || s.task.closing && s.feed == nil:
		case s.task.command == nil:
			s.delay = 0
			k.revive(s)
		default:
			k.startRun(s)
		}
	})
}

// dismiss begins a sidecar's grace, once all the task's output is stored. Repeating it can only shorten that.
func (k *keeper) dismiss(s *sidecar) {
	grace := s.Grace
	if s.task.hurried || s.task.Verdict != nil && s.task.Verdict.Cause == cell.Exit_EVICTED { // Production waits for its memory.
		grace = 0
	}
	if !s.present || !s.killAt.IsZero() && grace > 0 {
		return
	}
	s.killAt = time.Now().Add(grace)
	feed := s.feed
	if feed == nil {
		k.endSidecarIn(s, 0)
		return
	}
	feed.Complete()
	s.wakeFeed()
	time.AfterFunc(grace, feed.Close)
	if s.run == nil {
		k.revive(s)
	}
}

// endSidecarIn sends SIGTERM after a delay, and SIGKILL when the grace is over.
func (k *keeper) endSidecarIn(s *sidecar, delay time.Duration) {
	switch run := s.run; {
	case run == nil:
		s.present = false
		k.finishIfAlone(s.task)
	case delay > 0:
		k.later(delay, func() { k.endSidecarIn(s, 0) })
	case !run.finished:
		k.stop(run, time.Until(s.killAt))
	}
}

// resumeParts takes over the parts of a launch from an earlier keeper. Runs that were handed over are known already.
func (k *keeper) resumeParts(l *launch) {
	if l.Group != nil {
		evictStrayGuests(l.Group)
	}
	k.listSidecars(l, l.Sidecars)
	for _, s := range l.sidecars[:l.Begun] {
		s.present = true
		if err := k.openFeed(s); err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Printf("a sidecar of placement %d has lost its input: %v", l.key.Placement, err)
		}
		if s.run = k.launches[s.key]; s.run != nil {
			s.run.task = l
		} else if found, err := readRecord(s.dir); err == nil {
			s.run = &launch{record: found, key: s.key, dir: s.dir, task: l}
			k.adopt(s.run)
		} else {
			k.revive(s)
		}
	}
}

// resumeHeld goes on waiting after an upgrade. After a crash the command is not known, and the task must begin again.
func (k *keeper) resumeHeld(l *launch) {
	if l.command == nil {
		k.abandon(l, machineFault(errors.New("the keeper was killed while it waited for its sidecars")))
		return
	}
	k.tell(Held, l)
}
