package keeper

import (
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/borglet/isolate"
)

// mainCompartment holds the main process of a launch that has sidecars, so that it can be ended without them.
const mainCompartment = "main"

// household is what a task's launch knows of its parts.
type household struct {
	// command is how the main process was started. It may hold secrets, and so is never written down.
	// It is nil after a keeper was killed, until the borglet reminds the next.
	command *Command
	// sidecars does not change once the launch's output is being captured.
	sidecars []*sidecar
	guests   map[*launch]struct{}
	// closing is set once only parts are left, and hurried if they are to have no grace.
	closing, hurried bool
}

// entry says how a process is started other than a task's usual way.
type entry struct {
	// files are its first standard files, and are closed once it has them.
	files       []*os.File
	terminal    bool
	guest       bool
	compartment string
	// joins are the namespaces of a process that runs already.
	joins *namespaces
}

func (e entry) close() {
	if closeAll(e.files); e.joins != nil {
		e.joins.close()
	}
}

// members returns the cgroup that holds just the launch's processes, or nil if there is none.
func (l *launch) members() *isolate.Cgroup {
	if l.Compartment == nil && l.Group != nil {
		return &l.Group.Cgroup
	}
	return l.Compartment
}

// inside returns the command for a part of l.
func (l *launch) inside(part Key, program Program) Command {
	command := *l.command
	command.Argv, command.Env, command.Container = program.Argv, Overlay(command.Env, program.Env), nil
	command.entry = entry{compartment: part.Part}
	return command
}

// namespaces opens those of the main process, or returns nil.
func (l *launch) namespaces() *namespaces {
	if l.PID == 0 || l.End != nil || l.Starting != "" || os.Geteuid() != 0 {
		return nil
	}
	n, err := namespacesOf(fmt.Sprint(l.PID))
	if err != nil {
		return nil
	} else if !l.isStillItself() {
		n.close()
		return nil
	}
	return &n
}

// isStillItself reports false if the pid has gone to another process, as that of one that is not our child can.
func (l *launch) isStillItself() bool {
	stat, err := statOf(l.PID)
	return err == nil && stat.Starttime == l.StartTicks
}

// remind takes the borglet's word for a forgotten command. Only the main process still has the secrets in its environment.
func (l *launch) remind(command Command) {
	if l.command != nil {
		return
	}
	if environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", l.PID)); err == nil && l.End == nil && l.isStillItself() {
		// A server may have written its title over them.
		own := slices.DeleteFunc(strings.Split(string(environ), "\x00"), func(variable string) bool { return !strings.Contains(variable, "=") })
		command.Env = Overlay(own, command.Env)
	}
	command.Env = Overlay(l.ImageEnv, command.Env)
	command.Group, command.Views, command.Scope = l.Group, l.Views, ""
	l.command = &command
}

// newPart makes a launch for a part of task.
func (k *keeper) newPart(task *launch, key Key) *launch {
	part := &launch{key: key, task: task, record: record{Boot: k.boot}}
	if task.Group != nil {
		part.Compartment = new(task.Group.Compartment(key.Part))
	}
	k.launches[key] = part
	return part
}

// fork starts the process of a launch that may meanwhile be told to stop. It does not hold the lock while
// it waits, which in the cgroup of a busy task can be long. With the lock, it calls started if that is so.
func (k *keeper) fork(l *launch, command Command, started func()) {
	l.forking = true
	go func() {
		birth := k.expectChild()
		pid, failure := k.spawner.spawn(command, l.dir)
		command.entry.close()
		stat, _ := statOf(pid) // It may have ended already.
		k.mu.Lock()
		defer k.mu.Unlock()
		defer k.claimChild(birth, l)
		if l.forking, l.End = false, failure; command.entry.joins == nil {
			l.scope = command.Scope
		}
		if failure != nil {
			l.save()
			k.finish(l)
			return
		}
		l.PID, l.StartTicks, l.StartedMS = pid, stat.Starttime, time.Now().UnixMilli()
		l.save()
		if l.killed {
			l.signalGroup(unix.SIGKILL)
		} else if l.Stopped {
			l.terminate()
		}
		k.tell(Running, l)
		started()
	}()
}

// handleForParts carries out the requests that are about parts.
func (k *keeper) handleForParts(r request) {
	switch l, task := k.launches[r.Key], k.launches[r.Key.task()]; {
	case r.Op == opAdmit:
		k.admit(task, r)
	case l == nil:
	case r.Op == opInterrupt && l.End == nil:
		l.signalGroup(unix.SIGINT)
	case r.Op == opProceed && r.Begun == l.Begun:
		k.proceed(l)
	case r.Op == opRemind:
		l.remind(r.Command)
	}
}

func (k *keeper) admit(task *launch, r request) {
	var joins *namespaces
	welcome := task != nil && task.command != nil && task.End == nil && !task.killed && len(r.files) == 3
	contained := welcome && task.ContainerDir != "" && !task.Held
	if welcome {
		joins = task.namespaces()
	}
	if !welcome || contained && joins == nil {
		closeAll(r.files)
		k.tell(Absent, &launch{key: r.Key})
		return
	}
	guest, command := k.newPart(task, r.Key), task.inside(r.Key, r.Guest.Program)
	if command.entry.joins = joins; contained {
		command.Dir = task.ContainerDir
	}
	if task.guests == nil {
		task.guests = map[*launch]struct{}{}
	}
	task.guests[guest] = struct{}{}
	for _, file := range r.files {
		if command.UID != 0 {
			_ = file.Chown(int(command.UID), -1) // It matters only to a program that opens /dev/stdout.
		}
	}
	command.entry.files, command.entry.terminal, command.entry.guest = r.files, r.Guest.Terminal, true
	k.fork(guest, command, func() {})
}

// evictGuests is for a launch whose main process has ended, or will never start.
func (k *keeper) evictGuests(l *launch) {
	for guest := range l.guests {
		if !guest.finished {
			guest.Outlived = guest.Outlived || guest.End == nil
			k.kill(guest)
			k.wakeReaper()
		}
	}
}

// killGuests is for when their borglet has gone.
func (k *keeper) killGuests() {
	for key, l := range k.launches {
		if key.isGuest() && !l.finished {
			k.kill(l)
		}
	}
	k.wakeReaper()
}

// evictStrayGuests clears out those of an earlier keeper.
func evictStrayGuests(group *isolate.Group) {
	for _, name := range group.Compartments() {
		if compartment := group.Compartment(name); strings.HasPrefix(name, guestPrefix) {
			go func() {
				for delay := firstRecheck; len(compartment.Processes()) > 0; delay = min(2*delay, lastRecheck) {
					compartment.Kill()
					time.Sleep(delay)
				}
				removeCompartment(compartment)
			}()
		}
	}
}

func removeCompartment(compartment isolate.Cgroup) {
	if err := compartment.Remove(); err != nil {
		log.Printf("a cgroup is left behind: %v", err)
	}
}

func (l *launch) hasParts() bool {
	return len(l.guests) > 0 || slices.ContainsFunc(l.sidecars, func(s *sidecar) bool { return s.present })
}

// windDown ends the parts of a launch whose own processes have all gone. The last of them finishes it.
func (k *keeper) windDown(l *launch) {
	if l.closing {
		return
	}
	l.closing, l.stuck = true, false
	k.evictGuests(l)
	if len(l.sidecars) == 0 {
		return
	}
	k.tell(Closing, l)
	go func() {
		if l.capture != nil {
			l.capture.Finish()
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		k.dismissAll(l)
	}()
}

func (k *keeper) dismissAll(l *launch) {
	for _, s := range l.sidecars {
		k.dismiss(s)
	}
}

// partEnded follows the last of a part's processes and output.
func (k *keeper) partEnded(part *launch) {
	task := part.task
	delete(task.guests, part)
	for _, s := range task.sidecars {
		if s.run == part {
			k.runEnded(s)
		}
	}
	k.finishIfAlone(task)
}

func (k *keeper) finishIfAlone(l *launch) {
	if l.closing && !l.finished && !l.hasParts() {
		k.finish(l)
	}
}
