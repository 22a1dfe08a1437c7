package backup

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"borgcell/cell/durable"
)

// Saved describes a backup that is on disk.
type Saved struct {
	Manifest *Manifest
	Contents *Contents
	Size     int64
}

// Save makes what write writes the file at path, for its owner's eyes only.
// Unless that is a complete backup, nothing changes.
func Save(path string, write func(io.Writer) error) (*Saved, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		if path = target; !replaceable(path) {
			return nil, fmt.Errorf("%s exists and is not a backup, so it is left as it is: choose another name", path)
		}
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	saved, err := fill(file, write)
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // The first error is the one to act on.
		return nil, err
	}
	return saved, durable.SyncFolder(filepath.Dir(path))
}

func replaceable(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	_, err = manifestOf(path)
	return err == nil || info.Size() == 0
}

func fill(file *os.File, write func(io.Writer) error) (saved *Saved, err error) {
	saved = &Saved{}
	if err = write(file); err == nil {
		saved.Size, err = file.Seek(0, io.SeekCurrent)
	}
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		saved.Manifest, saved.Contents, err = Check(io.NewSectionReader(file, 0, saved.Size))
	}
	return saved, err
}
