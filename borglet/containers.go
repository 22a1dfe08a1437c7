package borglet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"borgcell/borglet/gpus"
	"borgcell/borglet/images"
	"borgcell/borglet/keeper"
	"borgcell/borglet/packages"
	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// NoRuntime, as Config.Runtime, keeps containers off the machine.
	NoRuntime = "none"
	// imagesDir lies among the tasks' folders, since the keeper may hide the rest of the borglet's from a launch.
	imagesDir = ".images"
	// keepImages is how long an unused layer stays in a cache that has room.
	keepImages = 7 * cell.Day
	// imageShare is the part of the disk that images may take, unless the operator says otherwise.
	imageShare = 4
)

// findRuntime returns the path of the program that is to run containers. Its error says why the machine can run none.
func findRuntime(wanted string, h host, f *folder) (string, error) {
	switch {
	case wanted == NoRuntime:
		return "", errors.New("its borglet has --runtime " + NoRuntime)
	case !h.root:
		return "", errors.New("its borglet is not root")
	case h.tree == nil:
		return "", errors.New("its borglet has no cgroups")
	}
	names := []string{"runc", "crun"}
	if wanted != "" {
		names = []string{wanted}
	}
	path := lookUp(names, h.path)
	if path == "" {
		return "", fmt.Errorf("it does not have %s", strings.Join(names, " or "))
	}
	if unified, _ := os.ReadFile("/sys/fs/cgroup/unified/cgroup.controllers"); keeper.IsCrun(path) && strings.TrimSpace(string(unified)) != "" {
		return "", errors.New("crun does not work where cgroup v1 and v2 both have controllers: install runc")
	}
	scratch := filepath.Join(f.Work, imagesDir+"-trial")
	if err := makeEmptyFolder(scratch); err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	return path, keeper.CanContain(scratch)
}

func lookUp(names []string, searchPath string) string {
	for _, name := range names {
		for _, dir := range filepath.SplitList(searchPath) {
			if filepath.IsAbs(name) {
				dir = ""
			}
			if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
				return path
			}
		}
	}
	return ""
}

// offerContainers says in info whether the machine runs them.
func (h *host) offerContainers(c Config, f *folder, info *cell.MachineInfo) {
	h.imageCache, h.driverRoot = cmp.Or(c.ImageCache, info.Capacity.DiskBytes/imageShare), "/"
	if path, err := findRuntime(c.Runtime, *h, f); err != nil {
		info.NoRuntime = validText(err.Error())
	} else {
		h.runtime, info.Runtime = path, validText(filepath.Base(path))
	}
}

// contain makes command that of a container, and pulls its image if need be.
func (p *preparer) contain(ctx context.Context, command *keeper.Command, placement *cell.Placement, launch *api.Launch, note func(string)) *cell.Exit {
	spec, user := launch.Version.Spec, p.host.userOf(launch)
	if p.host.runtime == "" { // It has come back without.
		return exitNow(cell.Exit_REFUSED, "the machine cannot run containers")
	}
	done := noteIfSlow(note, fmt.Sprintf("pulling the image %q", spec.Image.Name()))
	image, err := p.images.Pull(ctx, images.Request{
		Image: spec.Image, Owner: spec.Owner, User: user,
		Login: func() ([]byte, error) { return p.fetchLogin(ctx, placement.Id, spec.Image.Secret, note) },
		Archive: func() (*packages.Tree, error) {
			return p.obtain(ctx, placement.Id, spec.Owner, spec.Image.Archive, note)
		},
		Note: func(trouble string) {
			done()
			note(trouble)
		},
	})
	done()
	if err == nil {
		command.Container, err = p.images.Bundle(placement.Id, image, spec.Owner, user)
	}
	if err == nil {
		err = image.Complete(command, spec)
	}
	if err != nil {
		return failedToPrepare(fmt.Errorf("the image %q %w", spec.Image.Name(), explainPackageError(err)))
	}
	c := command.Container
	c.Runtime = p.host.runtime
	if placement.AllocId != 0 {
		shared := p.folder.workOf(placement.AllocId)
		c.Binds = append(c.Binds, keeper.Bind{Source: shared, Target: shared})
	}
	if len(placement.Gpus) > 0 {
		lendDriver(command, gpus.DriverFiles(p.host.driverRoot))
	}
	return nil
}

func lendDriver(command *keeper.Command, files map[string]string) {
	for _, target := range slices.Sorted(maps.Keys(files)) {
		command.Container.Binds = append(command.Container.Binds, keeper.Bind{Source: files[target], Target: target, ReadOnly: true})
	}
	for prefix, dir := range map[string]string{"PATH=": gpus.ProgramDir, "LD_LIBRARY_PATH=": gpus.LibraryDir} {
		if at := slices.IndexFunc(command.Env, func(entry string) bool { return strings.HasPrefix(entry, prefix) }); at >= 0 {
			command.Env[at] += ":" + dir
		} else {
			command.Env = append(command.Env, prefix+dir)
		}
	}
}

// tidyImages removes what ended containers have written, and then the layers that are not worth their room.
func (a *agent) tidyImages(unusedSince time.Time) {
	store := a.preparer.images
	var err error
	if ids := store.Bundles(); len(ids) > 0 {
		var over []uint64
		_ = a.ask(func() { over = slices.DeleteFunc(ids, a.mayRun) }) // A closing agent has nothing to remove.
		for _, id := range over {
			err = errors.Join(err, store.Discard(id))
		}
	}
	if err = errors.Join(err, store.Collect(unusedSince)); err != nil {
		a.log.Warn("could not remove unused images", "error", err)
	}
}

// mayRun is also true of a placement whose record was lost, for as long as its folder is kept.
func (a *agent) mayRun(id uint64) bool {
	if t := a.tasks[id]; t != nil {
		return t.stage != ended
	}
	if a.retained.ends[id] != nil {
		return false
	}
	_, err := os.Lstat(a.folder.workOf(id))
	return err == nil
}
