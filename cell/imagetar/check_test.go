package imagetar

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"borgcell/cell/registry/registrytest"
)

type entry = registrytest.Entry

func saved(entries ...entry) []byte {
	return registrytest.Saved(registrytest.Image(v1.Config{}, registrytest.Layer(entries...)))
}

func TestAnArchiveIsCheckedBeforeItIsUploaded(t *testing.T) {
	run := entry{Name: "var/run", Type: tar.TypeSymlink, Link: "/run"}
	good := saved(run, entry{Name: "/run/pid"}, entry{Name: "usr/lib/a"}, entry{Name: "var/lib", Type: tar.TypeSymlink, Link: "../usr/lib"},
		entry{Name: "var/lib/b"}, entry{Name: "var/run", Type: tar.TypeDir}, entry{Name: "var/run/pid"}, entry{Name: `dev/nul`}, entry{Name: "..a:b"})
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	if _, err := zipper.Write(good); errors.Join(err, zipper.Close()) != nil {
		t.Fatal(err)
	}
	for i, c := range []struct {
		archive []byte
		want    string
	}{
		{good, "<nil>"},
		{zipped.Bytes(), "<nil>"},
		{zipped.Bytes()[:zipped.Len()/2], "cut short"},
		{[]byte("FROM scratch"), "not a tar"},
		{registrytest.Tar(entry{Name: "bin/sh"}), "neither the manifest.json"},
		{registrytest.Tar(entry{Name: "../a"}), `entry "../a": it leads outside`},
		{saved(entry{Name: "/a/../../b"}), "it leads outside"},
		{saved(run, entry{Name: "var/run/deep/pid"}), "it leads outside"},
		{saved(entry{Name: "up", Type: tar.TypeSymlink, Link: ".."}, entry{Name: "up/a"}), "it leads outside"},
		{saved(entry{Name: "grab", Type: tar.TypeLink, Link: "../a"}), "it leads outside"},
	} {
		file := filepath.Join(t.TempDir(), "app.tar")
		if err := os.WriteFile(file, c.archive, 0o600); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(Check(file)); !strings.Contains(got, c.want) {
			t.Errorf("case %d: got %s, want %s", i, got, c.want)
		}
	}
}

func TestALayoutInAFolderIsCheckedToo(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		name     string
		contents []byte
		want     error
	}{
		{"oci-layout", []byte("{}"), ErrNoImage},
		{OCIIndex, []byte("{}"), nil},
		{"blob", registrytest.Tar(entry{Name: "../a"}), ErrOutside},
	} {
		if err := errors.Join(os.WriteFile(filepath.Join(dir, step.name), step.contents, 0o600), Check(dir)); !errors.Is(err, step.want) {
			t.Errorf("with %s: got %v, want %v", step.name, err, step.want)
		}
	}
}
