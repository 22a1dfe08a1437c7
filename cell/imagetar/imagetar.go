// Package imagetar reads the tars that images are made of: borgcfg checks archives with it, and borglets unpack them.
package imagetar

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"path"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// An archive has at least one of these at its top.
const (
	DockerManifest = "manifest.json"
	OCIIndex       = "index.json"
)

// maxWindow bounds the memory that a zstd stream can ask for.
const maxWindow = 128 << 20

// What can be wrong with an archive or a layer.
var (
	ErrOutside = errors.New("it leads outside the image's folder")
	ErrNoImage = errors.New("it has neither the manifest.json of `docker save` nor the index.json of an OCI layout")
)

// Decompress goes by the first bytes, since archives do not say how their layers are stored.
func Decompress(stored io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(stored, 256<<10)
	switch magic, err := buffered.Peek(4); {
	case err != nil && err != io.EOF:
		return nil, err
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// Inside cleans an entry's name. It takes a leading slash to mean the image's root, as some builders write it.
func Inside(name string) (string, error) {
	if name = path.Clean(strings.TrimLeft(name, "/")); climbs(name) {
		return "", ErrOutside
	}
	return name, nil
}

// climbs is not filepath.IsLocal, which on Windows refuses names that Linux allows.
func climbs(clean string) bool { return clean == ".." || strings.HasPrefix(clean, "../") }
