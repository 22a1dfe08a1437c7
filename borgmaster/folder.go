package borgmaster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"borgcell/cell"
	"borgcell/cell/durable"
	"borgcell/cell/identity"
	"borgcell/state/store"
)

const (
	adminFile     = "admin.json"
	settingsFile  = "master.json"
	authorityFile = "ca-key.pem"
	caFile        = "ca.pem"
	// certificateFile is the master's own, with its key.
	certificateFile = "master.pem"
	storeDir        = "etcd"
	historyDir      = "history"
	packagesDir     = "packages"
	firstUser       = "admin"
)

// lockWait lets a master start right after its predecessor was sent SIGKILL, which takes a while to end a large one.
const lockWait = 3 * time.Second

// settings is what lets a restart do with only the folder.
type settings struct {
	Format    int    `json:"format"`
	Cell      string `json:"cell"`
	Listen    string `json:"listen"`
	Advertise string `json:"advertise,omitempty"`
	// Incarnation is the cell's, which only a restore into a new folder changes.
	Incarnation uint64 `json:"incarnation"`
	// Joining holds the other masters' addresses from when they have added this one until its store has started.
	Joining []string `json:"joining,omitempty"`
	// Started means that the folder has had a store. A new one would forget the votes that it has given.
	Started bool `json:"started"`
	// HistoryBytes is zero for the default.
	HistoryBytes int64 `json:"history_bytes,omitempty"`
	backupSettings
}

// folder is a master's data folder, locked.
type folder struct {
	dir      string
	lock     *flock.Flock
	settings settings
	// authority is nil in a new folder.
	authority *identity.Authority
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func lockFolder(dir string) (*folder, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	f.lock = flock.New(f.path("master.lock"))
	patience, cancel := context.WithTimeout(context.Background(), lockWait)
	defer cancel()
	if _, err := f.lock.TryLockContext(patience, retryPause); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another borgmaster is running in %s", f.dir)
	} else if err != nil {
		return nil, err
	}
	return f, nil
}

// load changes nothing in the folder.
func (f *folder) load(config Config) error {
	f.settings = settings{Format: store.Format, Incarnation: 1, Cell: cmp.Or(config.Cell, "local")}
	_, storeErr := os.Stat(f.path(storeDir))
	data, err := os.ReadFile(f.path(settingsFile))
	isNew := errors.Is(err, fs.ErrNotExist)
	if err == nil {
		err = json.Unmarshal(data, &f.settings)
	}
	if config.ForgetAdvertise {
		f.settings.Advertise = ""
	}
	f.settings.Listen, f.settings.Advertise = cmp.Or(config.Listen, f.settings.Listen), cmp.Or(config.Advertise, f.settings.Advertise)
	switch {
	case isNew && storeErr == nil:
		return fmt.Errorf("%s holds a cell, but %s is missing", f.dir, settingsFile)
	case isNew:
		return cell.CheckLabel(f.settings.Cell)
	case f.settings.Format != store.Format: // First, since the other settings may have changed their shape.
		return fmt.Errorf("%s has format %d, and this borgmaster reads format %d: use a newer one", f.dir, f.settings.Format, store.Format)
	case err != nil:
		return fmt.Errorf("opening %s: %w", f.dir, err)
	case config.Cell != "" && config.Cell != f.settings.Cell:
		return fmt.Errorf("%s holds the cell %q, which cannot be renamed to %q", f.dir, f.settings.Cell, config.Cell)
	case f.settings.Started && storeErr != nil:
		return fmt.Errorf("%s has lost its %s folder: empty it and join the other masters again, or if there are none restore a backup", f.dir, storeDir)
	}
	if data, err = os.ReadFile(f.path(authorityFile)); err == nil {
		f.authority, err = identity.LoadAuthority(data)
	}
	return err
}

// adopt makes the folder one of the cell that has this CA.
func (f *folder) adopt(authority []byte) (err error) {
	if f.authority, err = identity.LoadAuthority(authority); err != nil {
		return err
	}
	return durable.WriteFile(f.path(authorityFile), authority, 0o600)
}

func (f *folder) save() error {
	data, err := json.MarshalIndent(f.settings, "", "  ")
	if err != nil {
		return err
	}
	if err := durable.WriteFile(f.path(caFile), []byte(f.authority.PEM()), 0o644); err != nil {
		return err
	}
	return durable.WriteFile(f.path(settingsFile), append(data, '\n'), 0o600)
}

// pointAdminAt keeps the masters' addresses current in the first user's credentials, if those are here.
func (f *folder) pointAdminAt(masters []string) error {
	if admin, err := identity.LoadCredentials(f.path(adminFile)); err == nil && admin.CA == f.authority.PEM() && !slices.Equal(admin.Masters, masters) {
		admin.Masters = masters
		return admin.Save(f.path(adminFile))
	}
	return nil
}

func (f *folder) issueAdmin(address string) (identity.Identity, error) {
	admin, err := f.authority.Issue(identity.User, firstUser)
	if err != nil {
		return identity.Identity{}, err
	}
	admin.Cell, admin.Masters = f.settings.Cell, []string{address}
	keyring, err := admin.Keyring()
	if err != nil {
		return identity.Identity{}, err
	}
	return keyring.Self, admin.Save(f.path(adminFile))
}
