package images

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"borgcell/borglet/packages"
	"borgcell/cell/imagetar"
	"borgcell/cell/registry"
)

// maxNesting bounds indexes of indexes, which in an archive can form a circle.
const maxNesting = 4

// layout is an image in a folder. The library's readers would follow a user's links, as root, to the machine's files.
type layout struct{ *os.Root }

// openArchive reads name in dir: the folder of an OCI layout, or a tar of that or of `docker save`, which it unpacks into scratch.
func openArchive(ctx context.Context, dir, name, scratch string, limit int64) (*source, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var l layout
	if info, absent := root.Stat(name); absent == nil && info.IsDir() {
		l.Root, err = root.OpenRoot(name)
	} else {
		l.Root, err = layout{root}.extract(ctx, name, filepath.Join(scratch, "layout"), limit)
	}
	if err != nil {
		return nil, err
	}
	s := &source{openLayer: func(_ context.Context, name string) (io.ReadCloser, error) { return l.open(name) }, close: func() { l.Close() }}
	var config string
	if _, absent := l.Lstat(imagetar.DockerManifest); absent == nil {
		config, s.layers, err = l.dockerContents()
	} else if _, absent := l.Lstat(imagetar.OCIIndex); absent == nil {
		config, s.layers, err = l.ociContents(imagetar.OCIIndex, maxNesting)
	} else {
		err = imagetar.ErrNoImage
	}
	if err == nil {
		s.config, err = l.read(config)
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return s, nil
}

func (l layout) extract(ctx context.Context, name, dir string, limit int64) (*os.Root, error) {
	file, err := l.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	archive, err := imagetar.Decompress(file)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	if _, err := unpack(ctx, archive, dir, packages.Caller, &budget{limit: limit}); err != nil {
		return nil, fmt.Errorf("reading it as a tar: %w", err)
	}
	return os.OpenRoot(dir)
}

func (l layout) open(name string) (io.ReadCloser, error) {
	info, err := l.Stat(name)
	if err == nil && !info.Mode().IsRegular() {
		err = fs.ErrInvalid
	}
	if err != nil {
		return nil, fmt.Errorf("%.200q: %w", name, plainly(err))
	}
	return l.Open(name)
}

// read is for the small files that describe an image.
func (l layout) read(name string) ([]byte, error) {
	file, err := l.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, registry.MaxConfigSize+1))
	if int64(len(data)) > registry.MaxConfigSize {
		return nil, fmt.Errorf("%.200q is too large", name)
	}
	return data, err
}

func decode[T any](l layout, name string) (document T, err error) {
	data, err := l.read(name)
	if err != nil {
		return document, err
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return document, fmt.Errorf("%.200q is damaged: %w", name, err)
	}
	return document, nil
}

func notOneImage(count int) error {
	return fmt.Errorf("it holds %d images, and must hold one: save only that", count)
}

func (l layout) dockerContents() (config string, layers []string, err error) {
	saved, err := decode[[]struct {
		Config string
		Layers []string
	}](l, imagetar.DockerManifest)
	if err != nil || len(saved) != 1 {
		return "", nil, cmp.Or(err, notOneImage(len(saved)))
	}
	return saved[0].Config, saved[0].Layers, nil
}

func (l layout) ociContents(indexName string, nesting int) (config string, layers []string, err error) {
	index, err := decode[v1.IndexManifest](l, indexName)
	if err != nil {
		return "", nil, err
	}
	unlabelled := map[v1.Hash]bool{}
	for _, entry := range index.Manifests {
		if entry.Platform == nil {
			unlabelled[entry.Digest] = true
		}
	}
	if len(unlabelled) > 1 {
		return "", nil, notOneImage(len(unlabelled))
	}
	entry, err := registry.Choose(&index, runtime.GOARCH)
	if err != nil {
		return "", nil, err
	}
	if entry.MediaType.IsIndex() && nesting > 0 {
		return l.ociContents(blobName(entry.Digest), nesting-1)
	}
	manifest, err := decode[v1.Manifest](l, blobName(entry.Digest))
	for _, layer := range manifest.Layers {
		layers = append(layers, blobName(layer.Digest))
	}
	return blobName(manifest.Config.Digest), layers, err
}

func blobName(digest v1.Hash) string {
	return path.Join("blobs", strings.Replace(digest.String(), ":", "/", 1))
}
