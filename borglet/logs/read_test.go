package logs

import (
	"os"
	"testing"
)

func TestATailSkipsOnlyStreamsThatAreAtTheirStart(t *testing.T) {
	dir := t.TempDir()
	for path, text := range map[string]string{segmentPath(dir, "stdout", 0): "0123456789", segmentPath(dir, "stdout", 10): "ab", segmentPath(dir, "stderr", 0): "xyz"} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for from, want := range map[Offsets]Offsets{{0, 0}: {7, 0}, {2, 1}: {2, 1}} {
		if from.SkipToTail(dir, 5); from != want {
			t.Errorf("got %v, want %v", from, want)
		}
	}
}
