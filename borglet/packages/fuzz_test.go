package packages

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzUnpack takes an archive as lines of a type, a name and a link's target, since tar's checksums would refuse nearly any changed bytes.
func FuzzUnpack(f *testing.F) {
	for _, listing := range []string{"5 p\n0 p/a", "2 p/up ..\n0 p/up/a", "2 p ../..\n5 p/a", "0 p/../../a", "1 p/a ../a", "2 p/a ../../a\n0 p/a"} {
		f.Add(listing)
	}
	f.Fuzz(func(t *testing.T, listing string) {
		around := t.TempDir()
		if strings.Contains(listing, " /") || strings.Count(listing, "..") > 2 { // Even a fault must stay within that folder.
			return
		}
		var archive bytes.Buffer
		zipper, _ := gzip.NewWriterLevel(&archive, gzip.NoCompression)
		entries := tar.NewWriter(zipper)
		for line := range strings.Lines(listing) {
			if words := append(strings.Split(strings.TrimSuffix(line, "\n"), " "), "", ""); words[0] != "" {
				_ = entries.WriteHeader(&tar.Header{Typeflag: words[0][0], Name: words[1], Linkname: words[2]}) // What no tar can hold is left out.
			}
		}
		dir := filepath.Join(around, "1", "2", "3")
		check(t, errors.Join(entries.Close(), zipper.Close(), os.MkdirAll(filepath.Dir(dir), 0o755)))
		_ = unpack(t.Context(), &archive, dir, "p") // Refused or not, it must have kept to its folder.
		for folder := filepath.Dir(dir); len(folder) >= len(around); folder = filepath.Dir(folder) {
			if found, _ := os.ReadDir(folder); len(found) != 1 {
				t.Fatalf("%s holds %v", folder, found)
			}
		}
	})
}
