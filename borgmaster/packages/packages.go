// Package packages keeps uploaded package archives as files, by owner and digest.
package packages

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/durable"
)

// unusedFor is how long a package that no job names is kept, which covers the time from upload to submission.
const unusedFor = time.Hour

// Key names a package. Each owner has their own, so knowing a digest grants nothing.
type Key struct{ Owner, Digest string }

// Check must pass before a key from outside is used.
func (k Key) Check() error {
	if err := errors.Join(cell.CheckLabel(k.Owner), cell.CheckDigest(k.Digest)); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return nil
}

// Store is a folder of packages.
type Store struct {
	dir string
	// mu keeps Collect from removing a package between Retain's look and its touch.
	mu    sync.Mutex
	lines lineCache
}

// Open creates the folder if need be.
func Open(dir string) (*Store, error) { return &Store{dir: dir}, os.MkdirAll(dir, 0o700) }

func (s *Store) path(key Key) string { return filepath.Join(s.dir, key.Owner+"."+key.Digest) }

// Retain reports whether the package is here, and keeps it for a while if so.
func (s *Store) Retain(key Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return os.Chtimes(s.path(key), time.Time{}, time.Now()) == nil
}

// Has reports whether the package is here.
func (s *Store) Has(key Key) bool {
	_, err := os.Stat(s.path(key))
	return err == nil
}

// Read opens a package's archive.
func (s *Store) Read(key Key) (*os.File, error) { return os.Open(s.path(key)) }

// Put stores an archive durably, if it matches its digest.
func (s *Store) Put(key Key, archive io.Reader) error {
	return durable.Copy(s.path(key), Verified(key, archive), 0o600)
}

// Verified reads an archive, and fails at its end unless it matches its digest.
func Verified(key Key, archive io.Reader) io.Reader {
	return &verifier{source: archive, want: key.Digest, sum: sha256.New()}
}

type verifier struct {
	source io.Reader
	want   string
	sum    hash.Hash
	size   int64
}

func (v *verifier) Read(buffer []byte) (int, error) {
	n, err := v.source.Read(buffer)
	v.sum.Write(buffer[:n])
	if v.size += int64(n); v.size > cell.MaxPackageSize {
		return n, status.Errorf(codes.InvalidArgument, "the package is over the limit of %s", cell.FormatSize(cell.MaxPackageSize))
	}
	if errors.Is(err, io.EOF) && hex.EncodeToString(v.sum.Sum(nil)) != v.want {
		return n, status.Error(codes.InvalidArgument, "the package does not match its digest: did it change during the upload?")
	}
	return n, err
}

// Collect removes the files that are not in use and have not been retained lately, broken uploads among them.
func (s *Store) Collect(inUse []Key, now time.Time) error {
	used := map[string]bool{}
	for _, key := range inUse {
		used[s.path(key)] = true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		path := filepath.Join(s.dir, entry.Name())
		if info, statErr := entry.Info(); statErr == nil && !used[path] && now.Sub(info.ModTime()) > unusedFor {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}
