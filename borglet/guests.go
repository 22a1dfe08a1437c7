package borglet

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"borgcell/borglet/keeper"
	"borgcell/cell"
)

// mostLeftOver bounds what is read from a guest that has ended. It is as much as a pipe can be made to hold.
const mostLeftOver = cell.MiB

var (
	errTaskNotRunning = errors.New("the task is not running")
	errTaskEnded      = errors.New("the task ended")
	errKeeperGone     = errors.New("the machine's keeper was restarted")
	errUnkillable     = errors.New("it has outlasted SIGKILL")
)

// guest is a further process in a running task, with the task's cgroup, namespaces, user, folder and environment.
// When it ends, so does all that it has started.
type guest struct {
	agent *agent
	key   keeper.Key
	// These are closed by the loop. gone means that no process of it is left, and that end or failure is set.
	started, stuck, gone chan struct{}
	end                  keeper.End
	failure              error
}

func (a *agent) newGuest(launch keeper.Key) *guest {
	return &guest{agent: a, key: launch.NewGuest(), started: make(chan struct{}), stuck: make(chan struct{}), gone: make(chan struct{})}
}

// run runs a command as the guest, with no input, and writes all its output to output. When ctx ends,
// it kills the command's whole tree, and still waits until that is reaped. It is for use off the loop.
// An error means that the command's fate says nothing about the task; one that could not be executed has an End that says why.
func (g *guest) run(ctx context.Context, argv []string, output io.Writer) (keeper.End, error) {
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return keeper.End{}, err
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return keeper.End{}, errors.Join(err, nothing.Close())
	}
	g.start(keeper.Guest{Program: keeper.Program{Argv: argv}}, [3]*os.File{nothing, theirs, theirs})
	return g.wait(ctx, map[*os.File]io.Writer{ours: output})
}

// start takes over the guest's standard files. wait must follow.
func (g *guest) start(what keeper.Guest, files [3]*os.File) {
	a := g.agent
	refuse := func() {
		for _, file := range files {
			file.Close()
		}
		g.leave(errTaskNotRunning)
	}
	if !a.do(func() {
		if t := a.tasks[g.key.Placement]; t == nil || t.stage != launched || t.key().Restarts != g.key.Restarts {
			refuse()
			return
		}
		a.guests[g.key] = g
		a.keeper.Admit(g.key, what, files)
	}) {
		refuse()
	}
}

func (g *guest) leave(failure error) {
	g.failure = failure
	close(g.gone)
}

// wait copies each output, and closes it at the end. It kills the guest when ctx ends.
func (g *guest) wait(ctx context.Context, outputs map[*os.File]io.Writer) (end keeper.End, err error) {
	a := g.agent
	defer context.AfterFunc(ctx, func() { a.do(func() { a.keeper.Condemn(g.key, keeper.Verdict{}) }) })()
	var copying sync.WaitGroup
	for from, to := range outputs {
		copying.Go(func() { copyOutput(to, from) })
	}
	select {
	case <-g.gone:
		end, err = g.end, g.failure
	case <-g.stuck:
		err = errUnkillable
	case <-a.lifetime.Done(): // The keeper kills it when the borglet hangs up.
		err = errClosed
	}
	for from := range outputs {
		_ = from.SetReadDeadline(time.Unix(1, 0)) // It may have ended by itself.
	}
	copying.Wait()
	if err == nil && end.Cause == cell.Exit_MACHINE_FAULT {
		err = errors.New(end.Reason)
	}
	return end, err
}

// copyOutput reads until the end, or after a deadline what is there: a guest may have passed its output on to a process that stays.
func copyOutput(to io.Writer, from *os.File) {
	defer from.Close()
	if _, err := io.Copy(to, struct{ io.Reader }{from}); !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	raw, _ := from.SyscallConn() // It fails only for a nil file.
	buffer := make([]byte, 32*cell.KiB)
	for left := int(mostLeftOver); left > 0; {
		var size int
		_ = raw.Control(func(fd uintptr) { size, _ = syscall.Read(int(fd), buffer) })
		if size <= 0 {
			return
		}
		if _, err := to.Write(buffer[:size]); err != nil {
			return
		}
		left -= size
	}
}

// hearOfPart takes in an event about a guest or a sidecar.
func (a *agent) hearOfPart(event keeper.Event) {
	g := a.guests[event.Key]
	switch {
	case g == nil:
		if t := a.tasks[event.Key.Placement]; t != nil {
			t.wakeFollowers()
		}
	case event.Kind == keeper.Running:
		close(g.started)
	case event.Kind == keeper.Stuck:
		close(g.stuck)
	case event.Kind == keeper.Absent:
		delete(a.guests, g.key)
		g.leave(errTaskNotRunning)
	case event.Kind == keeper.Ended:
		delete(a.guests, g.key)
		g.end = *event.Process.End
		if event.Process.Outlived {
			g.leave(errTaskEnded)
		} else {
			g.leave(nil)
		}
	}
}

// forgetGuests is for when their keeper has gone. The next one kills what is left of them.
func (a *agent) forgetGuests() {
	for _, g := range a.guests {
		g.leave(errKeeperGone)
	}
	clear(a.guests)
}
