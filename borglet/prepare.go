package borglet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/semaphore"

	"borgcell/borglet/disk"
	"borgcell/borglet/images"
	"borgcell/borglet/keeper"
	"borgcell/borglet/logs"
	"borgcell/borglet/packages"
	"borgcell/borglet/templates"
	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// keptLaunches is how many launches of a placement keep their logs, the current one included.
	keptLaunches = 4
	// parallelPreparations bounds the threads that a burst of orders, or a recovery, can tie up on the disk.
	parallelPreparations = 8
	tempDir              = ".tmp"
)

// preparer does all that must happen before the keeper can start a process. It shares nothing with the agent's loop.
type preparer struct {
	host    host
	folder  *folder
	cache   *packages.Cache
	images  *images.Store
	masters api.EnrolmentClient
	// Outputs are packed in turns of their own, so that large ones hold up no launch.
	turns, packings *semaphore.Weighted
	// addresses are what templates list.
	addresses templates.Board
}

// launchable is a prepared launch. That of an alloc is empty.
type launchable struct {
	command     keeper.Command
	releaseLogs func()
}

// newPreparer empties the caches after a reboot, since they are never synced. With no earlier boot
// on record there may have been none, and then running containers still need their images.
func newPreparer(h host, f *folder, masters api.EnrolmentClient, earlierBoot, boot string) (p *preparer, err error) {
	p = &preparer{host: h, folder: f, masters: masters, turns: semaphore.NewWeighted(parallelPreparations), packings: semaphore.NewWeighted(parallelPackings)}
	packageCache, imageCache := f.path(packagesDir), filepath.Join(f.Work, imagesDir)
	if earlierBoot != boot {
		if err = os.RemoveAll(packageCache); err == nil && earlierBoot != "" {
			err = os.RemoveAll(imageCache)
		}
	}
	if err == nil {
		p.cache, err = packages.Open(packageCache)
	}
	if err == nil {
		p.images, err = images.Open(imageCache, h.imageCache)
	}
	return p, err
}

func (p *preparer) prepare(ctx context.Context, placement *cell.Placement, launch *api.Launch, note func(string)) (launchable, *cell.Exit) {
	user := p.host.userOf(launch)
	if launch.Version.Spec.Kind == cell.JobSpec_ALLOC_SET {
		return launchable{}, makeAllocFolder(p.folder.workOf(placement.Id), user)
	}
	// A borglet may have come back with fewer devices than when it admitted the task.
	if len(placement.Gpus) > 0 && int(slices.Max(placement.Gpus)) >= len(p.host.gpus.IDs) {
		return launchable{}, exitNow(cell.Exit_REFUSED, fmt.Sprintf("the machine no longer has gpu device %d", slices.Max(placement.Gpus)))
	}
	fresh := !keepsFolder(placement, launch.Version.Spec)
	var attached attachments
	defer attached.inputs.release()
	if failure := p.fetchInputs(ctx, &attached.inputs, placement, launch.Version.Spec, note); failure != nil {
		return launchable{}, failure
	}
	command := p.host.command(placement, launch, p.folder)
	if failure := p.attachSecrets(ctx, &attached, placement, launch, note); failure != nil {
		return launchable{}, failure
	}
	if failure := p.attachCredentials(ctx, &attached, placement, launch, note); failure != nil {
		return launchable{}, failure
	}
	var trees []*packages.Tree
	if fresh {
		for _, pkg := range launch.Version.Spec.Packages {
			tree, err := p.obtain(ctx, placement.Id, launch.Version.Spec.Owner, pkg, note)
			if err != nil {
				return launchable{}, failedToPrepare(fmt.Errorf("the package %q %w", pkg.Name, err))
			}
			defer tree.Release()
			trees = append(trees, tree)
		}
	}
	if launch.Version.Spec.Image != nil {
		if failure := p.contain(ctx, &command, placement, launch, note); failure != nil {
			return launchable{}, failure
		}
	}
	if err := p.turns.Acquire(ctx, 1); err != nil {
		return launchable{}, failedToPrepare(err)
	}
	defer p.turns.Release(1)
	if fresh {
		if port, taken := takenPort(placement.Ports); taken {
			return launchable{}, exitNow(cell.Exit_REFUSED, fmt.Sprintf("port %d is in use by another process", port))
		}
	}
	if failure := p.attachVolumes(&attached, placement, launch); failure != nil {
		return launchable{}, failure
	}
	if attached.extend(&command); fresh {
		if err := fillFolder(command.Dir, user, trees, launch, &attached); err != nil {
			return launchable{}, failedToPrepare(err)
		}
	}
	err := handOver(command.Dir, user)
	if err == nil && placement.AllocId != 0 {
		err = handOver(p.folder.workOf(placement.AllocId), user)
	}
	if err != nil {
		return launchable{}, failedToPrepare(err)
	}
	key := keeper.Key{Placement: placement.Id, Restarts: placement.Progress.Restarts}
	if key.Restarts >= keptLaunches {
		_ = os.RemoveAll(p.folder.Launch(keeper.Key{Placement: key.Placement, Restarts: key.Restarts - keptLaunches})) // If not now, with the placement.
	}
	if err := logs.Create(p.folder.Launch(key), user.UID); err != nil {
		return launchable{}, failedToPrepare(err)
	}
	return launchable{command: command, releaseLogs: logs.Hold(p.folder.Launch(key))}, nil
}

// keepsFolder reports whether a launch finds the folder as the last one left it. A stage of a pipeline never
// does: it would miss the inputs that a failed attempt used up, and pass off what that wrote as its own outputs.
func keepsFolder(placement *cell.Placement, spec *cell.JobSpec) bool {
	return placement.Progress.StartedMs != 0 && len(spec.Inputs)+len(spec.Outputs) == 0
}

func failedToPrepare(err error) *cell.Exit {
	if errors.Is(err, packages.ErrUnusable) {
		return cannotLaunch(err.Error())
	}
	return exitNow(cell.Exit_MACHINE_FAULT, "its folder could not be prepared: "+err.Error())
}

func takenPort(ports []uint32) (uint32, bool) {
	for _, port := range ports {
		listener, err := net.Listen("tcp", fmt.Sprintf(":%d", port))
		if err == nil {
			listener.Close()
		} else if errors.Is(err, syscall.EADDRINUSE) {
			return port, true
		}
	}
	return 0, false
}

func makeEmptyFolder(dir string) error {
	err := os.Mkdir(dir, 0o700)
	if errors.Is(err, os.ErrExist) { // An earlier attempt was cut short.
		err = errors.Join(disk.RemoveAll(dir), os.Mkdir(dir, 0o700))
	}
	return err
}

func makeAllocFolder(dir string, user packages.User) *cell.Exit {
	err := makeEmptyFolder(dir)
	if err == nil {
		err = os.Chown(dir, user.UID, user.GID)
	}
	if err != nil {
		return failedToPrepare(err)
	}
	return nil
}

// fillFolder hands the folder to its user last, so that no other task of that user can meddle while root writes there.
func fillFolder(dir string, user packages.User, trees []*packages.Tree, launch *api.Launch, attached *attachments) error {
	spec := launch.Version.Spec
	if err := makeEmptyFolder(dir); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	folder := packages.Folder{Root: root, User: user}
	if err := folder.MakeDir(tempDir); errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("user id %d cannot be used here, as in a container without root's full range of ids", user.UID)
	} else if err != nil {
		return err
	}
	if launch.Roster != nil {
		if err := folder.WriteFile(peersFile, peersText(launch.Roster)); err != nil {
			return err
		}
	}
	for i, tree := range trees {
		if err := folder.Install(tree); err != nil {
			return fmt.Errorf("the package %q %w", spec.Packages[i].Name, explainPackageError(err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Files)) {
		if err := folder.WriteFile(name, spec.Files[name]); err != nil {
			return fmt.Errorf("the file %q %w", name, explainPackageError(err))
		}
	}
	if err := cmp.Or(attached.inputs.install(folder, spec), attached.install(folder)); err != nil {
		return err
	}
	return os.Chown(dir, user.UID, user.GID)
}

// explainPackageError makes err the end of a sentence about a package or file.
func explainPackageError(err error) error {
	if errors.Is(err, packages.ErrUnusable) {
		return err
	}
	return fmt.Errorf("could not be stored: %w", err)
}
