package borglet

import (
	"fmt"
	"time"

	"borgcell/borglet/health"
	"borgcell/borglet/keeper"
	"borgcell/cell"
)

// sidecarsOf describes the task's to the keeper.
func (a *agent) sidecarsOf(t *task) (sidecars []keeper.Sidecar) {
	for _, s := range t.spec().Sidecars {
		env := map[string]string{}
		if t.spec().Image != nil { // It runs outside, where the image's paths mean nothing.
			env = a.preparer.host.surroundings(a.folder.workOf(t.id()), t.spec().Owner)
		}
		for name, value := range s.Env {
			env[name] = t.expand(value)
		}
		sidecars = append(sidecars, keeper.Sidecar{
			Program: keeper.Program{Argv: t.argvOf(s.Shell, s.Argv), Env: environ(env)}, Name: s.Name, Grace: s.Grace.AsDuration(), Awaited: s.Ready != nil,
			Stdout: s.Stdin == cell.FromStdout || s.Stdin == cell.FromBoth, Stderr: s.Stdin == cell.FromStderr || s.Stdin == cell.FromBoth,
		})
	}
	return sidecars
}

// awaitSidecar checks the last sidecar that has begun, and lets the keeper go on once that is ready. It may be repeated.
func (a *agent) awaitSidecar(t *task, begun int) {
	sidecar := t.spec().Sidecars[begun-1]
	if sidecar.Ready == nil || begun <= t.awaited || a.halted(t) {
		return
	}
	t.awaited = begun
	waiting := fmt.Sprintf("waiting for the sidecar %q to be ready", sidecar.Name)
	a.note(t, waiting)
	a.watch(t, sidecar.Ready, health.Standing{Since: time.Now()}, func(now health.Standing) {
		switch {
		case now.Healthy:
			t.stopChecking()
			a.keeper.Proceed(t.key(), begun)
		case now.GivenUp:
			t.stopChecking()
			a.keeper.Condemn(t.key(), keeper.Verdict{Cause: cell.Exit_LAUNCH_FAILED, Reason: fmt.Sprintf(
				"the sidecar %q was not ready within %s: %s", sidecar.Name, cell.FormatDuration(sidecar.Ready.StartWithin.AsDuration()), now.Saw)})
		default:
			a.note(t, waiting+": "+now.Saw)
		}
	})
}

// heardHeld takes in that a launch has begun, and that its command waits for its sidecars.
func (a *agent) heardHeld(t *task, process keeper.Process, inherited bool) {
	if process.Group != nil { // The sidecars take memory already.
		process.StartedMS = time.Now().UnixMilli()
		a.follow(t, process, inherited)
	}
	if a.awaitSidecar(t, process.Begun); a.halted(t) {
		a.stopTask(t)
	}
}

// heardClosing takes a task whose command has ended out of service, although its sidecars have yet to end.
func (a *agent) heardClosing(t *task) {
	t.stopChecking()
	if t.progress().Phase == cell.Progress_RUNNING {
		a.observe(t, func(p *cell.Progress) {
			p.Unready, p.Note = true, "its command has ended, and its sidecars are finishing"
		})
	}
	if a.halted(t) {
		a.stopTask(t)
	}
}

// countSidecarExits goes by the keeper's count, which starts again if that is killed.
func (a *agent) countSidecarExits(t *task, process keeper.Process) {
	if exits := uint32(process.SidecarExits); exits > t.progress().SidecarExits {
		a.decide(t, func(p *cell.Progress) {
			p.SidecarExits, p.LastSidecarExit, p.HealthChanges = exits, validText(process.LastSidecarExit), p.HealthChanges+1
		})
	}
}
