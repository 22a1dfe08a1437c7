// Package images keeps OCI images on a machine, and makes of them the bundles that runc and crun run.
//
//	cache/KEY       an image's configuration, or one unpacked layer, of one owner
//	bundles/12      placement 12's: links to its layers, what it has written, and the runtime's files
package images

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"borgcell/borglet/internal/shelf"
)

// What a folder of the cache holds.
const (
	configFile = "config.json"
	layerDir   = "tree"
	sizeFile   = "size"
)

// Store syncs nothing to disk, so it must not be kept over a reboot.
type Store struct {
	// Silence is how long a registry may send nothing. Patience is how long a pull is tried again while its registry is out of order.
	Silence, Patience time.Duration

	cache      *shelf.Shelf
	limit      int64
	bundlesDir string

	mu sync.Mutex
	// bundles holds the layers of each, which must outlast every container that has them mounted.
	bundles map[uint64]*Image
}

// Open opens or creates the store in dir. Limit bounds each image, and the cache as far as it is not in use.
func Open(dir string, limit int64) (*Store, error) {
	s := &Store{Silence: 30 * time.Second, Patience: 5 * time.Minute, limit: limit, bundlesDir: filepath.Join(dir, "bundles"), bundles: map[uint64]*Image{}}
	err := os.MkdirAll(s.bundlesDir, 0o700)
	if err == nil {
		s.cache, err = shelf.Open(filepath.Join(dir, "cache"), sizeOf)
	}
	if err != nil {
		return nil, err
	}
	found, err := os.ReadDir(s.bundlesDir)
	for _, entry := range found {
		if id, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil {
			s.bundles[id] = s.recover(id)
		}
	}
	return s, err
}

func sizeOf(dir string) int64 {
	text, _ := os.ReadFile(filepath.Join(dir, sizeFile)) // A configuration has none.
	size, _ := strconv.ParseInt(string(text), 10, 64)
	return max(size, entrySize)
}

// recover takes hold of the layers of a bundle that an earlier borglet made.
func (s *Store) recover(id uint64) *Image {
	image := &Image{}
	for i := 0; ; i++ {
		target, err := os.Readlink(filepath.Join(s.bundleDir(id), strconv.Itoa(i)))
		if err != nil {
			return image
		}
		key := filepath.Base(filepath.Dir(target))
		if layer, err := s.cache.Take(context.Background(), key, func(_, _ string) error { return fs.ErrNotExist }); err == nil {
			image.layers = append(image.layers, layer)
		}
	}
}

func (s *Store) bundleDir(id uint64) string {
	return filepath.Join(s.bundlesDir, strconv.FormatUint(id, 10))
}

// Bundles lists the placements that have one.
func (s *Store) Bundles() []uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.bundles))
}

// Discard removes the bundle of a placement of which nothing runs, if it has one.
func (s *Store) Discard(id uint64) error {
	if err := os.RemoveAll(s.bundleDir(id)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bundles[id].Release()
	delete(s.bundles, id)
	return nil
}

// Collect removes what nobody has used since before, and what is over the limit.
func (s *Store) Collect(before time.Time) error { return s.cache.Collect(before, s.limit) }
