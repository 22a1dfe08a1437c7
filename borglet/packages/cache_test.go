package packages

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"borgcell/borglet/borglettest"
	"borgcell/cell"
)

type item = borglettest.Entry

var check = borglettest.Check

func serve(archive []byte, count *int) Fetch {
	return func(_ context.Context, to io.Writer) error {
		*count++
		_, err := to.Write(archive)
		return err
	}
}

// bomb announces more than a package may hold.
func bomb(t *testing.T) []byte {
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	check(t, tar.NewWriter(zipper).WriteHeader(&tar.Header{Name: "p", Size: cell.MaxUnpackedSize + 1}))
	check(t, zipper.Close())
	return archive.Bytes()
}

func TestHostileArchivesAreRefusedAndLeaveNothing(t *testing.T) {
	outside := t.TempDir()
	archive := func(items ...item) []byte { return borglettest.Archive(t, items...) }
	sound := archive(item{Name: "p", Contents: "some contents"})
	for name, data := range map[string][]byte{
		"a path upwards":          archive(item{Name: "p/../../evil"}),
		"an absolute path":        archive(item{Name: filepath.Join(outside, "evil")}),
		"a path beside the name":  archive(item{Name: "pp"}),
		"a file through a link":   archive(item{Name: "p", Type: tar.TypeSymlink, Link: outside}, item{Name: "p/evil"}),
		"a file over a link":      archive(item{Name: "p/a", Type: tar.TypeSymlink, Link: outside + "/evil"}, item{Name: "p/a"}),
		"a folder through a link": archive(item{Name: "p/up", Type: tar.TypeSymlink, Link: "../.."}, item{Name: "p/up/evil", Type: tar.TypeDir}),
		"a hard link":             archive(item{Name: "p", Type: tar.TypeLink, Link: filepath.Join(outside, "evil")}),
		"a device":                archive(item{Name: "p", Type: tar.TypeBlock}),
		"nothing":                 archive(),
		"half an archive":         sound[:len(sound)/2],
		"no archive":              []byte("plain text"),
		"too much":                bomb(t),
	} {
		dir := t.TempDir()
		cache, err := Open(dir)
		check(t, err)
		_, err = cache.Get(t.Context(), "ada", &cell.Package{Name: "p", Digest: borglettest.Digest(data)}, serve(data, new(int)))
		cached, _ := os.ReadDir(dir)
		planted, _ := os.ReadDir(outside)
		if !errors.Is(err, ErrUnusable) || len(cached)+len(planted) > 0 {
			t.Errorf("%s: got %v, and left %v and %v", name, err, cached, planted)
		}
	}
}

func TestAnArchiveMustMatchItsDigest(t *testing.T) {
	cache, err := Open(t.TempDir())
	check(t, err)
	asked, sent := borglettest.Archive(t, item{Name: "p", Contents: "a"}), borglettest.Archive(t, item{Name: "p", Contents: "b"})
	if _, err := cache.Get(t.Context(), "ada", &cell.Package{Name: "p", Digest: borglettest.Digest(asked)}, serve(sent, new(int))); !errors.Is(err, ErrUnusable) {
		t.Errorf("got %v", err)
	}
}

func TestSpecialModeBitsAreDropped(t *testing.T) {
	cache, err := Open(t.TempDir())
	check(t, err)
	archive := borglettest.Archive(t, item{Name: "p", Mode: 0o6777})
	tree, err := cache.Get(t.Context(), "ada", &cell.Package{Name: "p", Digest: borglettest.Digest(archive)}, serve(archive, new(int)))
	check(t, err)
	if info, err := os.Stat(filepath.Join(tree.Dir, "p")); err != nil || info.Mode() != 0o755 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestTheCacheIsPerOwnerAndDropsOnlyWhatIsUnused(t *testing.T) {
	cache, err := Open(t.TempDir())
	check(t, err)
	archive, fetches := borglettest.Archive(t, item{Name: "p"}), 0
	get := func(owner string, want int) *Tree {
		t.Helper()
		tree, err := cache.Get(t.Context(), owner, &cell.Package{Name: "p", Digest: borglettest.Digest(archive)}, serve(archive, &fetches))
		if err != nil || fetches != want {
			t.Fatalf("%s: %d fetches, want %d: %v", owner, fetches, want, err)
		}
		return tree
	}
	get("ada", 1)
	get("bob", 2).Release()
	check(t, cache.Collect(time.Now().Add(-time.Hour)))
	get("bob", 2).Release()
	check(t, cache.Collect(time.Now()))
	get("ada", 2)
	get("bob", 3)
}
