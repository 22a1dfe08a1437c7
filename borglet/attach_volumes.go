package borglet

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"borgcell/borglet/keeper"
	"borgcell/borglet/volumes"
	"borgcell/cell"
	"borgcell/cell/api"
)

// attachVolumes makes a volume only on the master's word that it is new, and only once nothing else can turn the task away.
func (p *preparer) attachVolumes(at *attachments, placement *cell.Placement, launch *api.Launch) *cell.Exit {
	spec, store := launch.Version.Spec, p.folder.volumes
	var written, named []string
	for _, mount := range spec.Volumes {
		name := spec.VolumeOf(mount, placement.Index)
		dir := store.Path(name)
		switch isNew := placement.Progress.StartedMs == 0 && slices.Contains(placement.NewVolumes, mount.Volume); {
		case mount.HostPath != "":
			var err error
			if dir, err = p.host.paths.Resolve(mount.HostPath); err != nil {
				return exitNow(cell.Exit_REFUSED, err.Error())
			}
		case !isNew && !store.Has(name):
			return exitNow(cell.Exit_REFUSED, fmt.Sprintf("its volume %s is missing from its machine's disk", name))
		default:
			named = append(named, name)
		}
		view := keeper.View{Path: dir, ReadOnly: mount.ReadOnly}
		if filepath.IsAbs(mount.Path) {
			view.Inside = mount.Path
		} else if other := mountAround(spec, dir); other != nil {
			return cannotLaunch(fmt.Sprintf("its volume at %q is a link to %s, which collides with its volume at %q: give both absolute paths", mount.Path, dir, other.Path))
		} else {
			at.link(mount.Path, dir)
		}
		if at.views = append(at.views, view); !mount.ReadOnly {
			written = append(written, dir)
		}
	}
	var err error
	if len(written) > 0 {
		err = store.Claim(placement.Id, written)
	}
	for _, name := range named {
		if err == nil && !store.Has(name) {
			err = store.Make(name)
		}
		if err == nil {
			err = handOver(store.Path(name), p.host.userOf(launch))
		}
	}
	switch {
	case errors.Is(err, volumes.ErrWritten):
		return exitNow(cell.Exit_REFUSED, err.Error())
	case err != nil:
		return failedToPrepare(err)
	}
	return nil
}

// mountAround returns a container's volume that would hide dir, or in which the runtime would make folders to mount dir on.
func mountAround(spec *cell.JobSpec, dir string) *cell.Mount {
	for _, mount := range spec.Volumes {
		if filepath.IsAbs(mount.Path) && cell.PathsOverlap(mount.Path, dir) {
			return mount
		}
	}
	return nil
}

// takeStock tells the masters which volumes the machine has. Any goroutine may call it.
func (a *agent) takeStock() {
	a.stocktaking.Lock()
	defer a.stocktaking.Unlock()
	names, err := a.folder.volumes.List()
	if err != nil {
		a.log.Warn("could not list the volumes", "error", err)
	} else if !slices.Equal(names, a.board.Info().Volumes) {
		a.board.AmendInfo(func(info *cell.MachineInfo) { info.Volumes = names })
	}
}

// deleteVolumes is repeated by every poll until they have gone.
func (a *agent) deleteVolumes(names []string) {
	if len(names) == 0 {
		return
	}
	a.store.needsSync = true // The position of the order, so that no older one is obeyed after it.
	a.afterCommit(func() {
		for _, name := range names {
			if err := a.folder.volumes.Discard(name); err != nil {
				a.log.Warn("could not delete a volume", "volume", name, "error", err)
			}
		}
		a.takeStock()
		a.retained.wakeJanitor()
	})
}

// tidyVolumes also notices what an operator has taken away or put back.
func (a *agent) tidyVolumes() {
	a.takeStock()
	if err := a.folder.volumes.Sweep(); err != nil {
		a.log.Warn("could not remove the files of a deleted volume", "error", err)
	}
}
