package borglet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"borgcell/borglet/disk"
	"borgcell/borglet/keeper"
	"borgcell/borglet/secrets"
	"borgcell/borglet/volumes"
	"borgcell/cell/durable"
)

// formatVersion covers everything in the folder, the Pebble store included.
const formatVersion = 1

// lockWait lets a borglet start right after its predecessor was sent SIGKILL, which takes a moment to work.
const lockWait = time.Second

// ErrInUse is returned for a folder that a running borglet has.
var ErrInUse = errors.New("another borglet is using")

// What the folder holds.
const (
	formatFile    = "borglet.format"
	lockFile      = "borglet.lock"
	enrolmentFile = "enrolment.json"
	storeDir      = "placements"
	packagesDir   = "package-cache"
	keeperDir     = "keeper"
	logsDir       = "logs"
	workDir       = "work"
	volumesDir    = "volumes"
	secretsDir    = "secret-links"
)

// spareRoots are where tasks' folders go when they can be reached in no other way.
var spareRoots = []string{"/var/lib", "/var/tmp", "/tmp"}

// folder is a borglet's folder, locked.
type folder struct {
	keeper.Folders
	dir     string
	lock    *flock.Flock
	volumes *volumes.Store
	secrets secrets.Store
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *folder) workOf(id uint64) string { return filepath.Join(f.Work, strconv.FormatUint(id, 10)) }

func openFolder(dir string, log *slog.Logger) (*folder, error) {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	f.Folders = keeper.Folders{Home: f.path(keeperDir), Logs: f.path(logsDir), Work: f.path(workDir)}
	formatted, err := f.checkFormat()
	if err != nil {
		return nil, err
	}
	f.lock = flock.New(f.path(lockFile))
	patience, cancel := context.WithTimeout(context.Background(), lockWait)
	defer cancel()
	if _, err := f.lock.TryLockContext(patience, lockWait/100); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("%w %s", ErrInUse, dir)
	} else if err != nil {
		return nil, fmt.Errorf("locking %s: %w", dir, err)
	}
	if !formatted {
		err = f.format()
	}
	if err == nil {
		err = errors.Join(os.MkdirAll(f.Home, 0o700), os.MkdirAll(f.Logs, 0o700), f.openWork(log))
	}
	if err == nil {
		f.secrets.Links = f.path(secretsDir)
		f.volumes, err = volumes.Open(f.volumesPath())
	}
	if err != nil {
		return nil, errors.Join(err, f.lock.Close())
	}
	return f, nil
}

// checkFormat changes nothing, so that a newer borglet finds its folder as it left it.
func (f *folder) checkFormat() (formatted bool, err error) {
	data, err := os.ReadFile(f.path(formatFile))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	version, err := strconv.Atoi(strings.TrimSpace(string(data)))
	if err != nil {
		return false, fmt.Errorf("%s is damaged: it should hold a number", f.path(formatFile))
	}
	if version > formatVersion {
		return false, fmt.Errorf("%s was written by a newer borglet: it has format %d, and this one reads up to %d", f.dir, version, formatVersion)
	}
	return true, nil
}

// format claims the folder, unless that would mean tidying away files that are somebody else's.
func (f *folder) format() error {
	for _, name := range []string{storeDir, packagesDir, keeperDir, logsDir, workDir} {
		if entries, _ := os.ReadDir(f.path(name)); len(entries) > 0 {
			return fmt.Errorf("%s is not a borglet's folder, and has a %q of its own: choose an empty one", f.dir, name)
		}
	}
	return durable.WriteFile(f.path(formatFile), fmt.Appendln(nil, formatVersion), 0o600)
}

// openWork settles where tasks' folders lie. Tasks must be able to reach theirs
// by its absolute path, also when the borglet's folder is somewhere private.
func (f *folder) openWork(log *slog.Logger) error {
	link := f.Work
	if target, err := filepath.EvalSymlinks(link); err == nil && target != link && disk.OwnFolder(target) {
		f.Work = target
		return nil
	} else if _, err := os.Readlink(link); err == nil {
		_ = os.Remove(link) // What it led to is gone, or has been replaced by somebody else.
	}
	if os.Geteuid() != 0 {
		return os.MkdirAll(link, 0o700)
	}
	if err := errors.Join(os.MkdirAll(link, 0o711), os.Chmod(link, 0o711)); err != nil {
		return err
	}
	barrier := keeper.Barrier(link)
	if barrier == "" || keeper.CanExpose(link) {
		return nil
	}
	if len(numbered(link)) > 0 {
		return fmt.Errorf("tasks can no longer enter %s, since mount namespaces are not allowed now: allow them, or empty %s once no task runs there", barrier, link)
	}
	for _, root := range spareRoots {
		if keeper.Barrier(root) != "" {
			continue
		}
		spare, err := os.MkdirTemp(root, "borglet-work-")
		if err != nil {
			continue
		}
		if err := errors.Join(os.Chmod(spare, 0o711), os.Remove(link), os.Symlink(spare, link)); err != nil {
			return err
		}
		log.Warn("tasks cannot enter the borglet's folder and mount namespaces are not allowed here, so their folders lie elsewhere",
			"closed", barrier, "folders", spare)
		f.Work, err = filepath.EvalSymlinks(spare)
		return err
	}
	return fmt.Errorf("tasks cannot enter %s, and mount namespaces are not allowed here: choose a folder elsewhere", barrier)
}

func (f *folder) hasSpareWork() bool {
	return strings.HasPrefix(filepath.Base(f.Work), "borglet-work-")
}

// volumesPath follows the tasks' folders out of a place that tasks cannot enter.
func (f *folder) volumesPath() string {
	if f.hasSpareWork() {
		return filepath.Join(f.Work, volumesDir)
	}
	return f.path(volumesDir)
}

// removeSpareWork removes the tasks' folders if the borglet put them outside its own, unless there are volumes among them.
func (f *folder) removeSpareWork() error {
	if kept, err := f.volumes.List(); !f.hasSpareWork() || len(kept) > 0 || err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(f.Work), os.Remove(f.path(workDir)))
}

// remove deletes a placement's working folder and logs.
func (f *folder) remove(id uint64) error {
	return errors.Join(disk.RemoveAll(f.workOf(id)), os.RemoveAll(f.Placement(id)), f.detach(id))
}

// detach takes a placement's secrets out of memory, and lets others write its volumes.
func (f *folder) detach(id uint64) error {
	return errors.Join(f.secrets.Remove(id), f.volumes.Release(id))
}

// numbered returns the entries of dir whose names are numbers.
func numbered(dir string) (numbers []uint64) {
	entries, _ := os.ReadDir(dir) // A folder that is not there has none.
	for _, entry := range entries {
		if number, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}
