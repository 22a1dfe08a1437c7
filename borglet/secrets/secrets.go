// Package secrets keeps the values that a machine's tasks need, in memory.
//
// They outlast the borglet, so that a task restarts with no master. They do not outlast the
// machine's boot, and need not: a reboot ends every placement.
package secrets

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"borgcell/borglet/disk"
)

// memory is a tmpfs on every Linux, and open to every user.
const memory = "/dev/shm"

// Store has a link on disk for each placement, which leads to a folder in memory.
type Store struct{ Links string }

func (s Store) link(placement uint64) string {
	return filepath.Join(s.Links, strconv.FormatUint(placement, 10))
}

// Folder is the secrets of one placement, a file each. Its path stays the same for the life of the placement.
type Folder string

// Open makes the folder if need be. Only the borglet can add to it, so that no link is ever planted there.
func (s Store) Open(placement uint64) (Folder, error) {
	dir, err := os.Readlink(s.link(placement))
	if err != nil {
		dir = filepath.Join(memory, "borglet-secrets-"+rand.Text())
		if err := errors.Join(os.MkdirAll(s.Links, 0o700), os.Symlink(dir, s.link(placement))); err != nil {
			return "", err
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	if !disk.OwnFolder(dir) {
		return "", fmt.Errorf("%s is not the borglet's", dir)
	}
	return Folder(dir), os.Chmod(dir, 0o711)
}

// All returns the folders by placement.
func (s Store) All() map[uint64]Folder {
	folders := map[uint64]Folder{}
	links, _ := os.ReadDir(s.Links) // It is made with the first.
	for _, link := range links {
		placement, _ := strconv.ParseUint(link.Name(), 10, 64)
		if dir, err := os.Readlink(s.link(placement)); err == nil && disk.OwnFolder(dir) {
			folders[placement] = Folder(dir)
		}
	}
	return folders
}

// Remove forgets the secrets of a placement, if it has any.
func (s Store) Remove(placement uint64) error {
	dir, err := os.Readlink(s.link(placement))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if disk.OwnFolder(dir) {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	return os.Remove(s.link(placement))
}

// Path returns the file of a secret.
func (f Folder) Path(name string) string { return filepath.Join(string(f), name) }

// Write stores a value, whole or not at all, for the borglet's user alone to read.
func (f Folder) Write(name string, value []byte) error { return f.WriteFor(name, value, -1, -1) }

// WriteFor is Write for another user.
func (f Folder) WriteFor(name string, value []byte, uid, gid int) error {
	draft := f.Path(".draft-" + name)
	_ = os.Remove(draft) // An earlier write may have been cut short.
	if err := errors.Join(os.WriteFile(draft, value, 0o400), os.Chown(draft, uid, gid)); err != nil {
		return err
	}
	return os.Rename(draft, f.Path(name))
}
