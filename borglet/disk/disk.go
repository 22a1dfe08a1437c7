// Package disk decides how full the borglet's disk may get. Pebble ends the
// process when it cannot write, so everything else gives way well before that.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"borgcell/cell"
)

// Space is the size of a file system and what ordinary users may still write to it.
type Space struct {
	Total, Free int64
	InMemory    bool
}

const tmpfsMagic = 0x01021994

// Measure looks at the file system that holds path.
func Measure(path string) (Space, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(path, &stat); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	block := uint64(stat.Bsize)
	return Space{Total: int64(stat.Blocks * block), Free: int64(stat.Bavail * block), InMemory: stat.Type == tmpfsMagic}, nil
}

// Floor is the free space below which the disk is nearly full. A share alone
// would shut down a large disk that has gigabytes to spare.
func (s Space) Floor() int64 { return min(max(s.Total/20, 64*cell.MiB), cell.GiB) }

// Low is the free space below which tasks may no longer grow as they please. It lies above
// the floor, so that one that is stopped leaves a machine that still takes others.
func (s Space) Low() int64 { return min(2*s.Floor(), s.Total/4) }

// Admit fails with ENOSPC if writing size bytes of logs or packages at path
// would take from the half of the floor that is kept for the borglet's records.
func Admit(path string, size int64) error {
	space, err := Measure(path)
	if err == nil && space.Free-size < space.Floor()/2 {
		return fmt.Errorf("only %s of the disk is free: %w", cell.FormatSize(space.Free), syscall.ENOSPC)
	}
	return err
}

var faults = []syscall.Errno{
	syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EROFS, syscall.ESTALE,
	syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.EACCES, syscall.EPERM,
}

// AtFault reports whether writing a file failed because of the machine,
// rather than because of the name or contents that it was to have.
func AtFault(err error) bool {
	var errno syscall.Errno
	return errors.As(err, &errno) && slices.Contains(faults, errno)
}

// RemoveAll is os.RemoveAll that also copes with folders that a task made read-only.
func RemoveAll(path string) error {
	if err := os.RemoveAll(path); !errors.Is(err, fs.ErrPermission) || os.Geteuid() == 0 {
		return err
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // What stays closed, the second attempt reports.
		}
		return nil
	})
	return os.RemoveAll(path)
}

// OwnFolder reports whether path is a folder of this process's user, and no link to one.
func OwnFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}
