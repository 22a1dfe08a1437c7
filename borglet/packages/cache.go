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
	"strings"
	"sync"
	"time"

	"borgcell/borglet/disk"
	"borgcell/cell"
)

// scratchPrefix marks folders that are being filled or emptied.
const scratchPrefix = "."

// ErrUnusable marks failures that are the package's own, and would be the same on any machine.
var ErrUnusable = errors.New("is unusable")

// Fetch writes a package's archive.
type Fetch func(ctx context.Context, archive io.Writer) error

// Cache holds unpacked packages. Nothing in it is synced to disk, so it must not be kept over a reboot.
type Cache struct {
	dir string

	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	// filling is a lock that can be waited for with a context. It guards present.
	filling chan struct{}
	present bool
	// These are guarded by the cache's lock.
	users    int
	lastUsed time.Time
}

func newEntry() *entry { return &entry{filling: make(chan struct{}, 1), lastUsed: time.Now()} }

// Open opens or creates the cache in dir.
func Open(dir string) (*Cache, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	found, err := os.ReadDir(dir)
	c := &Cache{dir: dir, entries: map[string]*entry{}}
	for _, item := range found {
		if strings.HasPrefix(item.Name(), scratchPrefix) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, item.Name())))
			continue
		}
		c.entries[item.Name()] = newEntry()
		c.entries[item.Name()].present = true
	}
	return c, err
}

// Tree is an unpacked package, which stays in the cache until it is released.
type Tree struct {
	cache     *Cache
	entry     *entry
	dir, name string
}

// Get returns a package, calling fetch if the machine does not have it. An error of
// fetch is returned as it is. Each owner has their own copy: knowing a digest grants nothing.
func (c *Cache) Get(ctx context.Context, owner string, pkg *cell.Package, fetch Fetch) (*Tree, error) {
	if !filepath.IsLocal(pkg.Name) || filepath.Clean(pkg.Name) == "." {
		return nil, unusable(errors.New("its name leads outside the task's folder"))
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", owner, pkg.Name, pkg.Digest))
	key := hex.EncodeToString(sum[:])
	c.mu.Lock()
	if c.entries[key] == nil {
		c.entries[key] = newEntry()
	}
	tree := &Tree{cache: c, entry: c.entries[key], dir: filepath.Join(c.dir, key), name: filepath.Clean(pkg.Name)}
	tree.entry.users++
	c.mu.Unlock()

	var err error
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case tree.entry.filling <- struct{}{}:
		if !tree.entry.present {
			err = tree.fill(ctx, pkg.Digest, fetch)
			tree.entry.present = err == nil
		}
		<-tree.entry.filling
	}
	if err != nil {
		tree.Release()
		return nil, err
	}
	return tree, nil
}

// Release allows the package to be collected. What was installed from it is not affected.
func (t *Tree) Release() {
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	t.entry.users--
	t.entry.lastUsed = time.Now()
}

// fill verifies the whole archive before it reads any of it.
func (t *Tree) fill(ctx context.Context, digest string, fetch Fetch) error {
	scratch, err := os.MkdirTemp(t.cache.dir, scratchPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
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
		return unusable(errors.New("what the master sent does not match its digest"))
	}
	unpacked := filepath.Join(scratch, "tree")
	if _, err := archive.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := unpack(ctx, archive, unpacked, t.name); err != nil {
		return err
	}
	return os.Rename(unpacked, t.dir)
}

// download is a file that refuses to outgrow a package or to fill the disk.
type download struct {
	file *os.File
	size int64
}

func (d *download) Write(data []byte) (int, error) {
	if d.size += int64(len(data)); d.size > MaxSize {
		return 0, unusable(errTooLarge)
	}
	if err := disk.Admit(d.file.Name(), int64(len(data))); err != nil {
		return 0, err
	}
	return d.file.Write(data)
}

// Collect removes the packages that nobody has used since before.
func (c *Cache) Collect(before time.Time) error {
	var doomed []string
	var err error
	c.mu.Lock()
	for key, e := range c.entries {
		if e.users > 0 || e.lastUsed.After(before) {
			continue
		}
		delete(c.entries, key)
		if e.present {
			// Renamed first, so that a crash cannot leave half a package that looks whole.
			scratch := filepath.Join(c.dir, scratchPrefix+key)
			err = errors.Join(err, os.Rename(filepath.Join(c.dir, key), scratch))
			doomed = append(doomed, scratch)
		}
	}
	c.mu.Unlock()
	for _, scratch := range doomed {
		err = errors.Join(err, os.RemoveAll(scratch))
	}
	return err
}

// unusable blames the package for err, unless the machine is at fault.
func unusable(err error) error {
	if err == nil || disk.AtFault(err) || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrUnusable, err)
}
