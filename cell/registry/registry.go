// Package registry talks to OCI registries: masters pin tags with it, and borglets pull.
package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"borgcell/cell"
)

// MaxConfigSize bounds an image's configuration, which is held in memory.
const MaxConfigSize = 4 * cell.MiB

// Repository is the one that a reference names. Its errors, and those of what it opens, are phrases for users.
type Repository struct {
	reference name.Reference
	puller    *remote.Puller
	hasLogin  bool
}

// Open makes no call yet. The login is USER:PASSWORD, or nil. A registry that is silent for so long has failed.
func Open(reference string, login []byte, silence time.Duration) (*Repository, error) {
	return open(reference, login, newNetwork(silence))
}

func open(reference string, login []byte, network http.RoundTripper) (*Repository, error) {
	parsed, err := name.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	auth := authn.Anonymous
	if login != nil {
		user, password, ok := strings.Cut(strings.TrimSpace(string(login)), ":")
		if !ok {
			return nil, errors.New("its image_secret does not hold USER:PASSWORD")
		}
		auth = &authn.Basic{Username: user, Password: password}
	}
	host := url.URL{Host: parsed.Context().RegistryStr()}
	guarded := &guardedTransport{network: network, registryOnLoopback: isLoopback(host.Hostname())}
	// Callers retry, and can say why meanwhile.
	puller, err := remote.NewPuller(remote.WithAuth(auth), remote.WithTransport(guarded), remote.WithUserAgent("borgcell"),
		remote.WithRetryPredicate(func(error) bool { return false }), remote.WithRetryStatusCodes())
	return &Repository{reference: parsed, puller: puller, hasLogin: login != nil}, err
}

// WrittenDigest returns the digest that a reference itself holds, or "".
func WrittenDigest(reference string) string {
	if pinned, err := name.NewDigest(reference); err == nil {
		return pinned.DigestStr()
	}
	return ""
}

// Resolve returns what the reference means now, and the architectures on which that runs.
func (r *Repository) Resolve(ctx context.Context) (digest string, architectures []string, err error) {
	found, err := r.puller.Get(ctx, r.reference)
	if err != nil {
		return "", nil, r.explain(err)
	}
	platforms, err := platformsOf(found)
	if err != nil {
		return "", nil, r.explain(err)
	}
	for _, platform := range platforms {
		if platform == nil { // It may run anywhere.
			return found.Digest.String(), nil, nil
		} else if platform.OS == "linux" && cell.IsArchitecture(platform.Architecture) {
			architectures = append(architectures, platform.Architecture)
		}
	}
	if len(architectures) == 0 {
		return "", nil, errors.New("it is not built for Linux")
	}
	slices.Sort(architectures)
	return found.Digest.String(), slices.Compact(architectures), nil
}

func platformsOf(found *remote.Descriptor) (platforms []*v1.Platform, err error) {
	if found.MediaType.IsIndex() {
		index, err := v1.ParseIndexManifest(bytes.NewReader(found.Manifest))
		if err != nil {
			return nil, err
		}
		for _, entry := range index.Manifests {
			platforms = append(platforms, entry.Platform)
		}
		return platforms, nil
	}
	image, _, err := imageOf(found)
	if err != nil {
		return nil, err
	}
	config, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	return []*v1.Platform{config.Platform()}, nil
}

func imageOf(found *remote.Descriptor) (v1.Image, *v1.Manifest, error) {
	image, err := found.Image()
	if err != nil {
		return nil, nil, err
	}
	manifest, err := image.Manifest()
	if err == nil && (!manifest.Config.MediaType.IsConfig() || manifest.Config.Size < 0 || manifest.Config.Size > MaxConfigSize) {
		err = errors.New("it is not an image that can be run")
	}
	return image, manifest, err
}

// Image returns the configuration and the layers' digests, lowest first, of the image with a digest. Of an index it takes one architecture's.
func (r *Repository) Image(ctx context.Context, digest, architecture string) (config []byte, layers []string, err error) {
	found, err := r.puller.Get(ctx, r.reference.Context().Digest(digest))
	if err == nil && found.MediaType.IsIndex() {
		var index *v1.IndexManifest
		if index, err = v1.ParseIndexManifest(bytes.NewReader(found.Manifest)); err != nil {
			return nil, nil, err
		}
		entry, err := Choose(index, architecture)
		if err != nil {
			return nil, nil, err
		}
		return r.Image(ctx, entry.Digest.String(), architecture)
	}
	if err != nil {
		return nil, nil, r.explain(err)
	}
	image, manifest, err := imageOf(found)
	if err != nil {
		return nil, nil, r.explain(err)
	}
	for _, layer := range manifest.Layers {
		layers = append(layers, layer.Digest.String())
	}
	config, err = image.RawConfigFile()
	return config, layers, r.explain(err)
}

// Choose returns the first entry of an index that a machine of the architecture can run.
func Choose(index *v1.IndexManifest, architecture string) (v1.Descriptor, error) {
	for _, entry := range index.Manifests {
		if entry.Platform == nil || entry.Platform.OS == "linux" && entry.Platform.Architecture == architecture {
			return entry, nil
		}
	}
	return v1.Descriptor{}, fmt.Errorf("it is not built for linux/%s", architecture)
}

// Layer opens a layer as it is stored. Reading its end fails unless it matches the digest.
func (r *Repository) Layer(ctx context.Context, digest string) (io.ReadCloser, error) {
	layer, err := r.puller.Layer(ctx, r.reference.Context().Digest(digest))
	if err != nil {
		return nil, r.explain(err)
	}
	blob, err := layer.Compressed()
	if err != nil {
		return nil, r.explain(err)
	}
	return download{blob, r}, nil
}

type download struct {
	io.ReadCloser
	from *Repository
}

func (d download) Read(buffer []byte) (int, error) {
	size, err := d.ReadCloser.Read(buffer)
	if err != io.EOF { //nolint:errorlint // Only the bare one is a proper end.
		err = d.from.explain(err)
	}
	return size, err
}
