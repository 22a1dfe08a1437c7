package tracefile

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(text)) // A Buffer does not fail.
	writer.Close()
	return packed.String()
}

// sumSizes reads a file of names and sizes.
func sumSizes(t *testing.T, content string) (float64, error) {
	path := filepath.Join(t.TempDir(), "trace")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	var sum float64
	err := Read(path, []string{"name", "size"}, func(row *Row) { sum += row.Number(1) })
	return sum, err
}

func TestFilesMayBeGzippedAndLackAHeader(t *testing.T) {
	for _, content := range []string{"name,size\na,1\nb,2.5\n", "a,1\r\nb, 2.5", gzipped("name,size\na,3.5\n")} {
		if sum, err := sumSizes(t, content); sum != 3.5 || err != nil {
			t.Errorf("%q gave %v, %v", content, sum, err)
		}
	}
}

func TestErrorsSayWhatIsWrongAndWhere(t *testing.T) {
	whole := gzipped("a,1\n")
	for content, want := range map[string]string{
		"":                   "trace: it has no rows",
		"name,size\n":        "trace: it has no rows",
		"a,1\nb\n":           "trace: line 2: expected 2 columns (name, size), found 1",
		"a,big\n":            `trace: line 1: size is "big", not a number`,
		"a,-1\n":             `size is "-1"`,
		"a,NaN\n":            `size is "NaN"`,
		"a,1e99\n":           `size is "1e99"`,
		"a,1\n\"b,2\n":       "line 2",
		whole[:len(whole)-4]: "trace: it is cut short",
	} {
		if _, err := sumSizes(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", content, err, want)
		}
	}
}
