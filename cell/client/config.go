package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"borgcell/cell/identity"
)

// ConfigVariable is the environment variable that names a user's credentials file.
const ConfigVariable = "BORG_CONFIG"

const loginFile, devFile = "config.json", "dev.json"

// DevConfigPath returns where a running `borgmaster dev` leaves its credentials. The folder may not exist.
func DevConfigPath() (string, error) { return configPath(devFile) }

func configPath(name string) (string, error) {
	folder, err := os.UserConfigDir()
	if err != nil {
		return "", err
	}
	return filepath.Join(folder, "borgcell", name), nil
}

// FindCredentials returns the user's credentials and their file: those that BORG_CONFIG
// names, else those in config.json, else those of the running dev cell.
func FindCredentials() (string, *identity.Credentials, error) {
	if path := os.Getenv(ConfigVariable); path != "" {
		credentials, err := identity.LoadCredentials(path)
		if err != nil {
			return "", nil, fmt.Errorf("cannot use the credentials that %s names: %w", ConfigVariable, err)
		}
		return path, credentials, nil
	}
	for _, name := range []string{loginFile, devFile} {
		path, err := configPath(name)
		if err != nil {
			break // Without a home there are no such files.
		}
		if credentials, err := identity.LoadCredentials(path); !errors.Is(err, fs.ErrNotExist) {
			return path, credentials, err
		}
	}
	return "", nil, errors.New("no credentials for any cell: use `borgcfg login` with a token from its admin, start one here with `borgmaster dev`, or set " +
		ConfigVariable + " to the admin.json in a master's folder")
}

// UpdateCredentials changes a credentials file in passing. It leaves alone one that is read-only or somebody else's.
func UpdateCredentials(path string, change func(*identity.Credentials)) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if !MayUpdate(path) {
		return &fs.PathError{Op: "update", Path: path, Err: fs.ErrPermission}
	}
	credentials, err := identity.LoadCredentials(path)
	if err != nil {
		return err
	}
	change(credentials)
	return credentials.Save(path)
}

// MayUpdate is false for a file that is read-only, or whose owner could no longer read the new file that saving makes.
func MayUpdate(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o200 != 0 && ownedBySelf(info)
}

// StoreCertificate puts a renewed certificate in a credentials file, unless a login has brought another key meanwhile.
func StoreCertificate(path, key, certificate string) error {
	return UpdateCredentials(path, func(saved *identity.Credentials) {
		if saved.Key == key {
			saved.Certificate = certificate
		}
	})
}
