package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"borgcell/cell/durable"
	"borgcell/cell/identity"
)

// Destination is where new credentials go, so that FindCredentials returns them.
type Destination struct {
	Path string
	// previous is what the file holds now.
	previous []byte
}

// PrepareDestination makes sure that credentials can be saved. Call it before spending a token that works only once.
func PrepareDestination() (*Destination, error) {
	d := &Destination{Path: os.Getenv(ConfigVariable)}
	if d.Path == "" {
		var err error
		if d.Path, err = configPath(loginFile); err != nil {
			return nil, fmt.Errorf("there is nowhere to keep credentials (%w): set %s to a file", err, ConfigVariable)
		}
	}
	if err := d.prepare(); err != nil {
		return nil, fmt.Errorf("cannot keep credentials in %s: %w", d.Path, err)
	}
	return d, nil
}

func (d *Destination) prepare() error {
	switch info, err := os.Stat(d.Path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a file")
	default:
		if d.previous, err = os.ReadFile(d.Path); err != nil {
			return err
		}
	}
	folder := filepath.Dir(d.Path)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	probe, err := os.CreateTemp(folder, ".probe")
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Save writes the credentials. What the file held may be the only copy of a
// key, so that goes to a new file beside it, whose path is returned.
func (d *Destination) Save(credentials *identity.Credentials) (kept string, err error) {
	if len(d.previous) > 0 {
		kept = d.unusedPath()
		if err := durable.WriteFile(kept, d.previous, 0o600); err != nil {
			return "", err
		}
	}
	return kept, credentials.Save(d.Path)
}

func (d *Destination) unusedPath() string {
	for n := 1; ; n++ {
		path := fmt.Sprintf("%s.old%d", d.Path, n)
		if _, err := os.Lstat(path); err != nil {
			return path
		}
	}
}
