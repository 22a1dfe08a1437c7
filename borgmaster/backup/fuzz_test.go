package backup

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"slices"
	"testing"
)

// FuzzRead changes a backup beneath its compression, whose checksum would refuse nearly everything.
func FuzzRead(f *testing.F) {
	_, source := sample(f, 1, 1, []byte("a package"))
	unzipped, err := gzip.NewReader(bytes.NewReader(written(f, source)))
	check(f, err)
	plain, err := io.ReadAll(unzipped)
	check(f, err)
	f.Add(plain)
	f.Fuzz(func(t *testing.T, plain []byte) {
		var file bytes.Buffer
		zipper, _ := gzip.NewWriterLevel(&file, gzip.NoCompression)
		_, err := zipper.Write(plain)
		check(t, errors.Join(err, zipper.Close()))
		got, err := Read(&file, Sink{})
		if err != nil {
			if !slices.ContainsFunc([]error{ErrForeign, ErrNewer, ErrTruncated, ErrDamaged}, func(known error) bool { return errors.Is(err, known) }) {
				t.Fatalf("a refusal of no known kind: %v", err)
			}
			return
		}
		if again, err := build(got.Cell.Records()); err != nil || len(again.Records()) != len(got.Cell.Records()) {
			t.Fatalf("the cell that it holds cannot be stored again: %v", err)
		}
	})
}
