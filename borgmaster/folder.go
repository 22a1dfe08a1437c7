package borgmaster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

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
	firstUser     = "admin"
)

// settings is what lets a restart do with only the folder.
type settings struct {
	Format    int    `json:"format"`
	Cell      string `json:"cell"`
	Listen    string `json:"listen"`
	Advertise string `json:"advertise,omitempty"`
}

// folder is a master's data folder, locked.
type folder struct {
	dir       string
	lock      *flock.Flock
	settings  settings
	authority *identity.Authority
}

func (f *folder) path(name string) string { return filepath.Join(f.dir, name) }

func openFolder(config Config) (*folder, error) {
	dir, err := filepath.Abs(config.Dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir}
	f.lock = flock.New(f.path("master.lock"))
	if locked, err := f.lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another borgmaster is running in %s", f.dir)
	}
	if err := f.load(config); err != nil {
		return nil, errors.Join(err, f.lock.Close())
	}
	return f, nil
}

func (f *folder) load(config Config) error {
	f.settings = settings{Format: store.Format, Cell: cmp.Or(config.Cell, "local")}
	data, err := os.ReadFile(f.path(settingsFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = f.createAuthority()
	} else if err == nil {
		err = json.Unmarshal(data, &f.settings)
	}
	switch {
	case err != nil:
		return fmt.Errorf("opening %s: %w", f.dir, err)
	case f.settings.Format != store.Format:
		return fmt.Errorf("%s has format %d, and this borgmaster reads format %d: use a newer one", f.dir, f.settings.Format, store.Format)
	case config.Cell != "" && config.Cell != f.settings.Cell:
		return fmt.Errorf("%s holds the cell %q, which cannot be renamed to %q", f.dir, f.settings.Cell, config.Cell)
	}
	f.settings.Listen, f.settings.Advertise = cmp.Or(config.Listen, f.settings.Listen), cmp.Or(config.Advertise, f.settings.Advertise)
	if data, err = os.ReadFile(f.path(authorityFile)); err != nil {
		return err
	}
	if f.authority, err = identity.LoadAuthority(data); err != nil {
		return err
	}
	return durable.WriteFile(f.path(caFile), []byte(f.authority.PEM()), 0o644)
}

func (f *folder) createAuthority() error {
	if err := cell.CheckLabel(f.settings.Cell); err != nil {
		return err
	}
	if _, err := os.Stat(f.path("etcd")); err == nil {
		return fmt.Errorf("it holds a cell, but %s is missing", settingsFile)
	}
	authority, err := identity.NewAuthority(f.settings.Cell)
	if err != nil {
		return err
	}
	return durable.WriteFile(f.path(authorityFile), authority, 0o600)
}

// save stores the settings, and points the first user's credentials, if they are still here, at the master's address.
func (f *folder) save(address string) error {
	data, err := json.MarshalIndent(f.settings, "", "  ")
	if err != nil {
		return err
	}
	if err := durable.WriteFile(f.path(settingsFile), append(data, '\n'), 0o600); err != nil {
		return err
	}
	if admin, err := identity.LoadCredentials(f.path(adminFile)); err == nil && admin.CA == f.authority.PEM() && !slices.Contains(admin.Masters, address) {
		admin.Masters = []string{address}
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
