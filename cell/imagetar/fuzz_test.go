package imagetar

import (
	"bytes"
	"io"
	"path/filepath"
	"testing"
)

func FuzzWalk(f *testing.F) {
	f.Add(saved(entry{Name: "a"}), "usr/../../a")
	f.Add([]byte("\x28\xb5\x2f\xfd"), "/a//b/.")
	f.Fuzz(func(t *testing.T, archive []byte, name string) {
		local := func(name string, _ io.Reader) error {
			if !filepath.IsLocal(name) {
				t.Errorf("%q is let in", name)
			}
			return nil
		}
		_ = walk(bytes.NewReader(archive), local) // It may refuse.
		if inside, err := Inside(name); err == nil {
			_ = local(inside, nil)
		}
	})
}
