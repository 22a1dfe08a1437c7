//go:build unix

package jobfile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func mustPack(t *testing.T, path string) *Archive {
	t.Helper()
	archive, err := Pack(path)
	check(t, err)
	return archive
}

func TestAnArchiveHoldsFilesFoldersAndLinks(t *testing.T) {
	inFolder(t, map[string]string{"v2/run": "program", "v2/lib/données.txt": "data"})
	check(t, os.Chmod("v2/run", 0o700), os.Chmod("v2/lib/données.txt", 0o600), os.Mkdir("v2/empty", 0o700),
		os.Symlink("../run", "v2/lib/link"), os.Symlink("v2", "current"))
	archive := mustPack(t, "current/")
	var data bytes.Buffer
	size, err := archive.WriteTo(&data)
	check(t, err)
	if digest := fmt.Sprintf("%x", sha256.Sum256(data.Bytes())); digest != archive.Digest || size != archive.Size || int(size) != data.Len() {
		t.Errorf("wrote %d bytes with digest %s for %+v", data.Len(), digest, archive)
	}
	unzipped, err := gzip.NewReader(&data)
	check(t, err)
	var listing strings.Builder
	for entries := tar.NewReader(unzipped); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		contents, readErr := io.ReadAll(entries)
		check(t, err, readErr)
		fmt.Fprintf(&listing, "%o %s %s%s;", header.Mode, header.Name, header.Linkname, contents)
	}
	const want = "755 current/ ;755 current/empty/ ;755 current/lib/ ;644 current/lib/données.txt data;777 current/lib/link ../run;755 current/run program;"
	if listing.String() != want {
		t.Errorf("got  %s\nwant %s", listing.String(), want)
	}
}

func TestTheDigestDependsOnlyOnContents(t *testing.T) {
	large := strings.Repeat("several blocks of the compressor ", 100_000)
	inFolder(t, map[string]string{"one/app": large, "two/app": large, "three/app": large + "!"})
	check(t, os.Chtimes("two/app", time.Unix(1, 0), time.Unix(1, 0)), os.Chmod("two/app", 0o600))
	one := mustPack(t, "one/app")
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	if two, three := mustPack(t, "two/app"), mustPack(t, "three/app"); one.Digest != two.Digest || one.Digest == three.Digest {
		t.Errorf("the digests are %s, %s and %s", one.Digest, two.Digest, three.Digest)
	}
}

// A new digest for the same files restarts every task that has a package, so an upgrade of the compressor must be noticed.
func TestTheDigestIsTheSameInEveryRelease(t *testing.T) {
	var text strings.Builder
	for i := range 300_000 {
		fmt.Fprintln(&text, i*i)
	}
	inFolder(t, map[string]string{"app": text.String()})
	if got := mustPack(t, "app").Digest; got != "f5552bfd99cf17ae0a8c6cb1c7785e1618812185f478226ea66a9180f88f133c" {
		t.Errorf("the digest is now %s", got)
	}
}

func TestWhatWouldDifferOnAMachineIsNotPacked(t *testing.T) {
	for name, add := range map[string]func() error{
		"absolute link":    func() error { return os.Symlink("/etc/passwd", "app/link") },
		"link that leaves": func() error { return os.Symlink("../outside", "app/link") },
		"chain of links": func() error {
			return errors.Join(os.Symlink(".", "app/here"), os.Symlink("here/../outside", "app/link"))
		},
		"pipe": func() error { return syscall.Mkfifo("app/link", 0o600) },
	} {
		inFolder(t, map[string]string{"app/file": "", "outside": ""})
		check(t, add())
		if _, err := Pack("app"); err == nil || !strings.Contains(err.Error(), "app/link") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestAnArchiveThatHasChangedIsNotSent(t *testing.T) {
	inFolder(t, map[string]string{"app": "one"})
	archive := mustPack(t, "app")
	check(t, os.WriteFile("app", []byte("two"), 0o644))
	if _, err := archive.WriteTo(io.Discard); err == nil || !strings.Contains(err.Error(), "changed") {
		t.Errorf("got %v", err)
	}
}

func TestPackingReportsTheWritersError(t *testing.T) {
	inFolder(t, map[string]string{"app": strings.Repeat("x", 8<<20)})
	reader, writer := io.Pipe()
	reader.CloseWithError(io.EOF)
	if _, err := mustPack(t, "app").WriteTo(writer); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
