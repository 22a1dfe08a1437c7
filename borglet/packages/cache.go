// Package packages fetches tasks' packages once per machine, and puts them in tasks' folders.
package packages

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"borgcell/borglet/disk"
	"borgcell/borglet/internal/shelf"
	"borgcell/cell"
)

// ErrUnusable marks failures that are the package's own, and would be the same on any machine.
var ErrUnusable = errors.New("is unusable")

// Fetch writes a package's archive.
type Fetch func(ctx context.Context, archive io.Writer) error

// Cache holds unpacked packages. Nothing in it is synced to disk, so it must not be kept over a reboot.
type Cache struct{ shelf *shelf.Shelf }

// Open opens or creates the cache in dir.
func Open(dir string) (*Cache, error) {
	opened, err := shelf.Open(dir, func(string) int64 { return 0 })
	return &Cache{opened}, err
}

// Tree is an unpacked package, which stays in the cache until it is released. That does not affect what was installed from it.
type Tree struct {
	*shelf.Item
	name string
}

// Get returns a package, calling fetch if the machine does not have it. An error of
// fetch is returned as it is. Each owner has their own copy: knowing a digest grants nothing.
func (c *Cache) Get(ctx context.Context, owner string, pkg *cell.Package, fetch Fetch) (*Tree, error) {
	name := filepath.Clean(pkg.Name)
	if !filepath.IsLocal(pkg.Name) || name == "." {
		return nil, Unusable(errors.New("its name leads outside the task's folder"))
	}
	item, err := c.shelf.Take(ctx, shelf.Key(owner, pkg.Name, pkg.Digest), func(dir, scratch string) error {
		return fill(ctx, dir, scratch, name, pkg.Digest, fetch)
	})
	if err != nil {
		return nil, err
	}
	return &Tree{item, name}, nil
}

// fill verifies the whole archive before it reads any of it.
func fill(ctx context.Context, dir, scratch, name, digest string, fetch Fetch) error {
	archive, err := os.Create(filepath.Join(scratch, "archive"))
	if err != nil {
		return err
	}
	defer archive.Close()
	hash := sha256.New()
	if err := fetch(ctx, io.MultiWriter(&download{file: archive}, hash)); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != digest {
		return Unusable(errors.New("what the master sent does not match its digest"))
	}
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return unpack(ctx, archive, dir, name)
}

// download is a file that refuses to outgrow a package or to fill the disk.
type download struct {
	file *os.File
	size int64
}

func (d *download) Write(data []byte) (int, error) {
	if d.size += int64(len(data)); d.size > cell.MaxUnpackedSize {
		return 0, Unusable(errTooLarge)
	}
	if err := disk.Admit(d.file.Name(), int64(len(data))); err != nil {
		return 0, err
	}
	return d.file.Write(data)
}

// Collect removes the packages that nobody has used since before.
func (c *Cache) Collect(before time.Time) error { return c.shelf.Collect(before, 0) }

// Unusable blames a package or image for err, unless the machine is at fault.
func Unusable(err error) error {
	if err == nil || disk.AtFault(err) || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnusable, err)
}
