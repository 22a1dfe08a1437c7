package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"borgcell/cell"
)

// The master lets only one task write a folder, but it goes by names, and after a restore it may not know every task.
// So a placement also claims here the true paths that it writes. The claims are links, and outlast the borglet.

// ErrWritten is the refusal of a claim.
var ErrWritten = errors.New("another task is writing there")

func (s *Store) claimsOf(placement uint64) string {
	return filepath.Join(s.dir, claimsDir, strconv.FormatUint(placement, 10))
}

// Claim makes a placement the only writer at, above and below some paths, which have no links, in place of those that it had.
func (s *Store) Claim(placement uint64, paths []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, path := range paths {
		if written, err := s.written(path, placement); err != nil {
			return err
		} else if written {
			return fmt.Errorf("it cannot have %s: %w", path, ErrWritten)
		}
	}
	dir := s.claimsOf(placement)
	err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700))
	for i, path := range paths {
		err = errors.Join(err, os.Symlink(path, filepath.Join(dir, strconv.Itoa(i))))
	}
	return err
}

// Release is for a placement of which nothing runs.
func (s *Store) Release(placement uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return os.RemoveAll(s.claimsOf(placement))
}

func (s *Store) written(path string, except uint64) (bool, error) {
	claims := filepath.Join(s.dir, claimsDir)
	links, err := fs.Glob(os.DirFS(claims), "*/*")
	for _, link := range links {
		link = filepath.Join(claims, link)
		claimed, err := os.Readlink(link)
		if err != nil || filepath.Dir(link) != s.claimsOf(except) && cell.PathsOverlap(path, claimed) {
			return true, err
		}
	}
	return false, err
}
