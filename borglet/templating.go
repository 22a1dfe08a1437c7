package borglet

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"borgcell/borglet/keeper"
	"borgcell/borglet/templates"
	"borgcell/cell"
	"borgcell/cell/api"
)

// templateRecord is in the folder of a launch's logs.
const templateRecord = "templates"

func (p *preparer) templatesOf(placement *cell.Placement, launch *api.Launch) *templates.Files {
	spec := launch.Version.Spec
	return &templates.Files{
		Board: &p.addresses, Spec: spec, Dir: p.folder.workOf(placement.Id), User: p.host.userOf(launch),
		Record: filepath.Join(p.folder.Launch(keeper.Key{Placement: placement.Id, Restarts: placement.Progress.Restarts}), templateRecord),
		Variable: func(variable string) string {
			if at := slices.IndexFunc(spec.Ports, func(port *cell.Port) bool { return cell.PortVariable(port.Name) == variable }); at >= 0 {
				return decimal(placement.Ports[at])
			}
			return decimal(placement.Index)
		},
	}
}

// writeTemplates is the last step of a preparation, so that the lists are as new as can be.
func (p *preparer) writeTemplates(ctx context.Context, placement *cell.Placement, launch *api.Launch, note func(string)) *cell.Exit {
	if len(launch.Version.Spec.Templates) == 0 {
		return nil
	}
	noted := make(chan struct{})
	slow := time.AfterFunc(slowFetch, func() {
		note("waiting for a master, to learn the addresses in its templates")
		close(noted)
	})
	err := p.templatesOf(placement, launch).Create(ctx, placement.Progress.StartedMs != 0)
	if !slow.Stop() {
		<-noted
	}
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
			return a.reload(ctx, t, template, files.Variable)
		},
	}
	a.helpers.Go(func() { files.Follow(ctx, running) })
}

func (a *agent) reload(context.Context, *task, *cell.Template, func(string) string) error {
	return errors.New("this borglet cannot run a command in a task")
}
