package borgmaster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/backup"
	"borgcell/borgmaster/history"
	"borgcell/borgmaster/packages"
	"borgcell/cell/api"
	"borgcell/state"
	"borgcell/state/store"
)

// Restored describes the cell that Restore has made.
type Restored struct {
	Cell string
	// Time and Sequence say how recent its source was.
	Time     time.Time
	Sequence uint64

	Jobs, Users, Machines, Packages int
	MissingPackages                 []string
	Address, AdminFile              string
}

// restoration is a folder that is being filled.
type restoration struct {
	*folder
	Restored
	history  *history.Store
	packages *packages.Store
	cell     *state.Cell
}

// Restore makes a cell of one master in a new folder, from a backup or the folder of a stopped master.
// Of config it takes the folder and the addresses. If it fails it leaves nothing behind.
func Restore(ctx context.Context, source string, config Config) (*Restored, error) {
	dir, err := filepath.Abs(config.Dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	// A file system of its own starts with lost+found.
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() != lostAndFound }) {
		return nil, fmt.Errorf("%s is not empty: a restore needs a new folder, so that nothing is overwritten", config.Dir)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	missing := missingFolders(dir)
	r := &restoration{}
	if r.folder, err = lockFolder(dir); err != nil {
		return nil, err
	}
	defer r.lock.Close()
	// With this folder there and no settings, `serve` refuses what a crash has left half done.
	if err := os.Mkdir(r.path(storeDir), 0o700); err != nil {
		return nil, err
	}
	if err := r.fill(ctx, source, config); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot restore from %s: %w", source, err), discard(dir, missing))
	}
	return &r.Restored, nil
}

const lostAndFound = "lost+found"

// missingFolders returns dir and its parents, as far as they do not exist.
func missingFolders(dir string) (missing []string) {
	for _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist); _, err = os.Lstat(dir) {
		missing, dir = append(missing, dir), filepath.Dir(dir)
	}
	return missing
}

// discard empties dir, and removes the folders that were made for it.
func discard(dir string, made []string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != lostAndFound {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	for _, folder := range made {
		err = errors.Join(err, os.Remove(folder))
	}
	return err
}

func (r *restoration) fill(ctx context.Context, source string, config Config) error {
	info, err := os.Stat(source)
	if err != nil {
		return errors.Unwrap(err) // The caller names the file.
	}
	if r.packages, err = packages.Open(r.path(packagesDir)); err != nil {
		return err
	}
	if info.IsDir() {
		err = r.salvage(ctx, source)
	} else {
		err = r.unpack(ctx, source)
	}
	if err == nil {
		err = r.reincarnate(ctx, config)
	}
	if r.history != nil {
		err = errors.Join(err, r.history.Close())
	}
	if err != nil {
		return err
	}
	return r.save()
}

func (r *restoration) unpack(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	if r.history, err = history.Open(r.path(historyDir)); err != nil {
		return err
	}
	read, err := backup.Read(file, backup.Sink{History: r.history.Append, Package: r.packages.Put})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	r.cell, r.Time, r.Sequence = read.Cell, read.Manifest.Time.AsTime(), read.Manifest.Position.GetSequence()
	return r.adopt(read.Authority)
}

// salvage opens only copies of the stores, since opening one writes to it.
func (r *restoration) salvage(ctx context.Context, dir string) error {
	if _, err := os.Stat(filepath.Join(dir, settingsFile)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("it is not the folder of a master: it has no %s", settingsFile)
	}
	old, err := lockFolder(dir)
	if err != nil {
		return err
	}
	defer old.lock.Close()
	if err := old.load(Config{}); err != nil {
		return err
	}
	// Or backups would go to another place unnoticed, and a smaller default would trim the history.
	r.settings.backupSettings, r.settings.HistoryBytes = old.settings.backupSettings, old.settings.HistoryBytes
	authority, err := os.ReadFile(old.path(authorityFile))
	if err == nil {
		err = r.adopt(authority)
	}
	if err == nil {
		err = os.CopyFS(r.path(historyDir), os.DirFS(old.path(historyDir)))
	}
	if err == nil {
		r.history, err = history.Open(r.path(historyDir))
	}
	if err != nil {
		return err
	}
	var head store.Head
	r.cell, head, err = store.Salvage(ctx, old.path(storeDir), r.path("salvage"), r.history.Sequence(), func(head store.Head, changes *state.Changes) error {
		return r.history.Append(head.Sequence, changes.Events)
	})
	if err != nil {
		return err
	}
	if r.cell.Meta() == nil {
		return errors.New("that master had not yet received the cell: use another, or a backup")
	}
	r.Sequence, r.Time = head.Sequence, lastEventTime(ctx, r.history)
	return r.copyPackages(old)
}

func (r *restoration) copyPackages(old *folder) error {
	from, err := packages.Open(old.path(packagesDir))
	if err != nil {
		return err
	}
	for _, key := range packages.InUse(r.cell) {
		archive, err := from.Read(key)
		if err == nil {
			err = r.packages.Put(key, archive)
			archive.Close()
		}
		// One that is absent or has rotted is reported as missing.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && status.Code(err) != codes.InvalidArgument {
			return err
		}
	}
	return nil
}

func (r *restoration) reincarnate(ctx context.Context, config Config) error {
	r.settings.Format, r.settings.Cell, r.settings.Started = store.Format, r.cell.Meta().Name, true
	r.settings.Listen, r.settings.Advertise = config.Listen, config.Advertise
	host, port, err := splitAddress(config.Listen, api.MasterPort)
	if err == nil {
		r.Address, err = advertisedAddress(host, port, config.Advertise)
	}
	if err != nil {
		return err
	}
	admin, err := r.issueAdmin(r.Address)
	if err != nil {
		return err
	}
	tx := r.cell.Begin(time.Now())
	tx.Restore(admin, r.Time)
	r.settings.Incarnation = tx.Meta().Incarnation
	sequence := max(r.Sequence, r.history.Sequence()) + 1
	if err := errors.Join(r.history.Append(sequence, tx.Commit().Events), r.history.Sync()); err != nil {
		return err
	}
	r.Cell, r.AdminFile, r.Users, r.Machines = r.settings.Cell, r.path(adminFile), len(r.cell.Users()), r.cell.MachineCount()
	for range r.cell.Jobs() {
		r.Jobs++
	}
	for _, key := range packages.InUse(r.cell) {
		if r.packages.Has(key) {
			r.Packages++
		} else {
			r.MissingPackages = append(r.MissingPackages, key.Owner+"."+key.Digest)
		}
	}
	return store.Create(ctx, r.path(storeDir), r.cell.Records(), sequence)
}
