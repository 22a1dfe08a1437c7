// Package shelf keeps folders that are costly to make, each made once however many want it, until nobody has a use for them.
package shelf

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// scratchPrefix marks folders that are being filled or emptied.
const scratchPrefix = "."

// Shelf syncs nothing to disk, so it must not be kept over a reboot.
type Shelf struct {
	dir    string
	sizeOf func(dir string) int64

	mu      sync.Mutex
	entries map[string]*entry
}

type entry struct {
	key string
	// filling is a lock that can be waited for with a context. It guards present.
	filling chan struct{}
	present bool
	// These are guarded by the shelf's lock.
	users    int
	lastUsed time.Time
	size     int64
}

// Open opens or creates the shelf in dir. sizeOf tells what a folder counts for in Collect.
func Open(dir string, sizeOf func(dir string) int64) (*Shelf, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	found, err := os.ReadDir(dir)
	s := &Shelf{dir: dir, sizeOf: sizeOf, entries: map[string]*entry{}}
	for _, item := range found {
		if path := filepath.Join(dir, item.Name()); strings.HasPrefix(item.Name(), scratchPrefix) {
			err = errors.Join(err, os.RemoveAll(path))
		} else {
			e := s.entry(item.Name())
			e.present, e.size = true, sizeOf(path)
		}
	}
	return s, err
}

func (s *Shelf) entry(key string) *entry {
	if s.entries[key] == nil {
		s.entries[key] = &entry{key: key, filling: make(chan struct{}, 1), lastUsed: time.Now()}
	}
	return s.entries[key]
}

// Key makes a folder's name of any text.
func Key(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:])
}

// Item is a folder that stays on the shelf until it is released.
type Item struct {
	Dir   string
	shelf *Shelf
	entry *entry
}

// Fill makes the folder dir. What else it leaves in scratch is removed.
type Fill func(dir, scratch string) error

// Take returns the folder of a key, calling fill if there is none. An error of fill is returned as it is.
func (s *Shelf) Take(ctx context.Context, key string, fill Fill) (*Item, error) {
	s.mu.Lock()
	item := &Item{Dir: filepath.Join(s.dir, key), shelf: s, entry: s.entry(key)}
	item.entry.users++
	s.mu.Unlock()

	var err error
	select {
	case <-ctx.Done():
		err = ctx.Err()
	case item.entry.filling <- struct{}{}:
		if !item.entry.present {
			err = item.fill(fill)
			item.entry.present = err == nil
		}
		<-item.entry.filling
	}
	if err != nil {
		item.Release()
		return nil, err
	}
	return item, nil
}

// Scratch makes a folder for the caller to remove. After a crash, Open does.
func (s *Shelf) Scratch() (string, error) { return os.MkdirTemp(s.dir, scratchPrefix) }

func (i *Item) fill(fill Fill) error {
	scratch, err := i.shelf.Scratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	made := filepath.Join(scratch, "made")
	if err := fill(made, scratch); err != nil {
		return err
	}
	size := i.shelf.sizeOf(made)
	if err := os.Rename(made, i.Dir); err != nil {
		return err
	}
	i.shelf.mu.Lock()
	defer i.shelf.mu.Unlock()
	i.entry.size = size
	return nil
}

// Release allows the folder to be collected.
func (i *Item) Release() {
	i.shelf.mu.Lock()
	defer i.shelf.mu.Unlock()
	i.entry.users--
	i.entry.lastUsed = time.Now()
}

// Collect removes the folders that nobody has used since before, and then those unused for longest until all fit in limit.
func (s *Shelf) Collect(before time.Time, limit int64) error {
	var unused []*entry
	var doomed []string
	var total int64
	var err error
	s.mu.Lock()
	for _, e := range s.entries {
		if total += e.size; e.users == 0 {
			unused = append(unused, e)
		}
	}
	slices.SortFunc(unused, func(a, b *entry) int { return a.lastUsed.Compare(b.lastUsed) })
	for _, e := range unused {
		if e.lastUsed.After(before) && total <= limit {
			break
		}
		delete(s.entries, e.key)
		if total -= e.size; e.present {
			// Renamed first, so that a crash cannot leave half a folder that looks whole.
			scratch := filepath.Join(s.dir, scratchPrefix+e.key)
			err = errors.Join(err, os.Rename(filepath.Join(s.dir, e.key), scratch))
			doomed = append(doomed, scratch)
		}
	}
	s.mu.Unlock()
	for _, scratch := range doomed {
		err = errors.Join(err, os.RemoveAll(scratch))
	}
	return err
}
