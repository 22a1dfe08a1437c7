package packages

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAHardLinkCarriesOutOnlyWhatTheTaskCouldRead(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("a folder of another user needs root")
	}
	const task = 12345
	dir, private := t.TempDir(), filepath.Join(t.TempDir(), "private")
	for _, err := range []error{os.WriteFile(private, []byte("x"), 0o600), os.Link(private, filepath.Join(dir, "out")), os.Chown(dir, task, task)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := Pack(t.Context(), dir, []string{"out"}, io.Discard); err == nil || !strings.Contains(err.Error(), "another user") {
		t.Errorf("packing a link to root's private file gave %v", err)
	}
	if err := os.Chmod(private, 0o644); err != nil { // As the large files of packages are.
		t.Fatal(err)
	}
	if err := Pack(t.Context(), dir, []string{"out"}, io.Discard); err != nil {
		t.Error(err)
	}
}
