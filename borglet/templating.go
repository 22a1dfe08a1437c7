package borglet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"borgcell/borglet/keeper"
	"borgcell/borglet/logs"
	"borgcell/borglet/templates"
	"borgcell/cell"
	"borgcell/cell/api"
)

// templateRecord is in the folder of a launch's logs.
const templateRecord = "templates"

// reloadTimeout bounds a template's command, which holds up the next rewrite.
const reloadTimeout = 30 * time.Second

func (p *preparer) templatesOf(placement *cell.Placement, launch *api.Launch) *templates.Files {
	spec := launch.Version.Spec
	return &templates.Files{
		Board: &p.addresses, Spec: spec, Dir: p.folder.workOf(placement.Id), User: p.host.userOf(launch),
		Record: filepath.Join(p.folder.Launch(keeper.Key{Placement: placement.Id, Restarts: placement.Progress.Restarts}), templateRecord),
		Expand: (&task{placement: placement, launch: launch}).expand,
	}
}

// writeTemplates is the last step of a preparation, so that the lists are as new as can be.
func (p *preparer) writeTemplates(ctx context.Context, placement *cell.Placement, launch *api.Launch, note func(string)) *cell.Exit {
	if len(launch.Version.Spec.Templates) == 0 {
		return nil
	}
	defer noteIfSlow(note, "waiting for a master, to learn the addresses in its templates")()
	err := p.templatesOf(placement, launch).Create(ctx, keepsFolder(placement, launch.Version.Spec))
	if err != nil {
		return exitNow(cell.Exit_LAUNCH_FAILED, err.Error())
	}
	return nil
}

// followTemplates keeps the files of a running launch up to date until it ends. It may be repeated.
func (a *agent) followTemplates(t *task) {
	if len(t.spec().GetTemplates()) == 0 || t.endTemplates != nil {
		return
	}
	ctx, end := context.WithCancel(a.lifetime)
	t.endTemplates = end
	files, progress := a.preparer.templatesOf(t.placement, t.launch), t.progress()
	launched := &task{placement: t.placement, launch: t.launch} // A copy that can be read off the loop.
	// during runs event on the loop, unless the launch has ended.
	during := func(event func()) error {
		return a.ask(func() {
			if ctx.Err() == nil {
				event()
			}
		})
	}
	var shown string
	running := templates.Task{
		Adopted: !t.launchedHere,
		Note: func(note string) {
			if note != shown {
				shown = note
				_ = during(func() { a.note(t, note) }) // It fails only when the borglet closes.
			}
		},
		Tell: func(ctx context.Context, template *cell.Template) error {
			if template.Signal == "" && template.Shell == "" && len(template.Argv) == 0 {
				return nil
			}
			if err := templates.AwaitStartUp(ctx, int(progress.Pid), time.UnixMilli(progress.StartedMs), template.Signal); err != nil {
				return err
			}
			if template.Signal != "" {
				return during(func() { a.keeper.Signal(t.key(), template.Signal) })
			}
			return a.reload(ctx, launched.key(), launched.argvOf(template.Shell, template.Argv))
		},
	}
	a.helpers.Go(func() { files.Follow(ctx, running) })
}

// reload runs a template's command inside a launch.
func (a *agent) reload(ctx context.Context, launch keeper.Key, argv []string) error {
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	var output tail
	end, err := a.newGuest(launch).run(ctx, argv, &output)
	if err != nil || end.Cause == cell.Exit_EXITED && end.Code == 0 {
		return err
	}
	// Every user can read a note, so what the command said goes to the task's log.
	if stderr, err := os.OpenFile(logs.FIFOs(a.folder.Launch(launch))[api.LogData_STDERR], os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
		_ = stderr.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = stderr.Write(output) // The failure shows without it.
		stderr.Close()
	}
	if ctx.Err() != nil {
		return fmt.Errorf("its command did not end within %s", cell.FormatDuration(reloadTimeout))
	} else if end.Cause == cell.Exit_EXITED {
		return fmt.Errorf("its command %s", end.Reason)
	}
	return errors.New(end.Reason)
}
