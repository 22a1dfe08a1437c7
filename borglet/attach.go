package borglet

import (
	"path/filepath"

	"borgcell/borglet/keeper"
	"borgcell/borglet/packages"
	"borgcell/cell"
)

// attachments are what a launch gets from outside its folder: its secrets, volumes and inputs.
type attachments struct {
	// env is by variable.
	env map[string]string
	// links is where each path in the task's folder leads.
	links  map[string]string
	views  []keeper.View
	inputs inputs
}

func (at *attachments) link(path, target string) {
	if at.links == nil {
		at.links = map[string]string{}
	}
	at.links[path] = target
}

// extend gives a command the attachments.
func (at *attachments) extend(command *keeper.Command) {
	command.Views = append(command.Views, at.views...)
	command.Env = keeper.Overlay(command.Env, environ(at.env))
}

// install makes the links in a new folder.
func (at *attachments) install(folder packages.Folder) error {
	for path, target := range at.links {
		if err := folder.MakeDir(filepath.Dir(path)); err != nil {
			return err
		}
		if err := folder.Root.Symlink(target, path); err != nil {
			return err
		}
	}
	return nil
}

// detach is for a placement that has ended. One that came without a spec may have had anything.
func (a *agent) detach(t *task) {
	if spec := t.spec(); spec == nil || spec.Credentials || len(spec.SecretUses())+len(spec.Volumes) > 0 {
		if err := a.folder.detach(t.id()); err != nil {
			a.log.Warn("could not take back a task's secrets and volumes", "placement", t.id(), "error", err)
		}
	}
}

// cannotLaunch is a failure that is the job's own, and that the next machine would meet too.
func cannotLaunch(reason string) *cell.Exit {
	exit := exitNow(cell.Exit_LAUNCH_FAILED, reason)
	exit.Code = new(int32(126))
	return exit
}
