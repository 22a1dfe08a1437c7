// Package volumes keeps the folders that outlive tasks, and sees to it that none has two writers.
package volumes

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"borgcell/borglet/disk"
	"borgcell/cell"
	"borgcell/cell/durable"
)

// What lies beside the volumes. No volume's folder starts with a dot.
const (
	claimsDir = ".writers"
	trashDir  = ".deleted"
)

// Store is a folder in which the volume owner/name/index is owner.name.index.
type Store struct {
	dir string
	// mu makes a look at the claims, and what follows from it, one step.
	mu sync.Mutex
}

// Open makes the folder if need be.
func Open(dir string) (*Store, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o711), os.Chmod(dir, 0o711)); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(dir) // The operator may have linked it to a larger disk.
	return &Store{dir: dir}, err
}

// Dir returns the folder of all volumes, without links.
func (s *Store) Dir() string { return s.dir }

// Path returns the folder of a volume.
func (s *Store) Path(name string) string {
	return filepath.Join(s.dir, strings.ReplaceAll(name, "/", "."))
}

// List returns the names of the volumes, sorted.
func (s *Store) List() (names []string, err error) {
	entries, err := os.ReadDir(s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := strings.ReplaceAll(entry.Name(), ".", "/"); entry.IsDir() && cell.CheckVolumeName(name) == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// Has reports whether a volume is there.
func (s *Store) Has(name string) bool {
	info, err := os.Lstat(s.Path(name))
	return err == nil && info.IsDir()
}

// Make returns once a new volume would survive a crash.
func (s *Store) Make(name string) error {
	if err := os.Mkdir(s.Path(name), 0o700); err != nil {
		return err
	}
	return durable.SyncFolder(s.dir)
}

// Discard takes a volume's name away at once, and leaves its files to Sweep. It passes over one that is being written.
func (s *Store) Discard(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cell.CheckVolumeName(name); err != nil || !s.Has(name) {
		return err
	}
	if written, err := s.written(s.Path(name), 0); err != nil || written {
		return err
	}
	trash := filepath.Join(s.dir, trashDir)
	if err := os.MkdirAll(trash, 0o700); err != nil {
		return err
	}
	if err := os.Rename(s.Path(name), filepath.Join(trash, rand.Text())); err != nil {
		return err
	}
	return durable.SyncFolder(s.dir)
}

// Sweep removes the files of discarded volumes.
func (s *Store) Sweep() (err error) {
	entries, _ := os.ReadDir(filepath.Join(s.dir, trashDir)) // Mostly there is no such folder.
	for _, entry := range entries {
		err = errors.Join(err, disk.RemoveAll(filepath.Join(s.dir, trashDir, entry.Name())))
	}
	return err
}
