package images

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"

	"borgcell/borglet/internal/shelf"
	"borgcell/borglet/packages"
	"borgcell/cell"
	"borgcell/cell/imagetar"
	"borgcell/cell/registry"
)

const (
	parallelLayers = 3
	// maxLayers is what overlayfs can stack. Docker stops at 127.
	maxLayers     = 499
	maxRetryDelay = 15 * time.Second
	// maxTrailer bounds the padding after a layer's last entry, which counts for its digest.
	maxTrailer = 16 * cell.MiB
)

// Request asks for an image. Each owner has their own copy of everything: knowing a digest grants nothing.
type Request struct {
	Image *cell.Image
	Owner string
	// User is to own its files.
	User packages.User
	// Login gives USER:PASSWORD, or nil. It is called only if the machine lacks something of an image in a registry.
	Login func() ([]byte, error)
	// Archive is called only if the machine lacks something of an image that has one.
	Archive func() (*packages.Tree, error)
	// Note tells the user why a pull has to be tried again.
	Note func(string)
}

// Image is an image that is whole on this machine, and stays so until it is released.
type Image struct {
	Config v1.Config
	// layers has the topmost first, as overlayfs wants them.
	layers []*shelf.Item
}

// Release does nothing for nil.
func (i *Image) Release() {
	if i == nil {
		return
	}
	for _, layer := range i.layers {
		if layer != nil {
			layer.Release()
		}
	}
}

// source is an image's registry or archive, opened.
type source struct {
	config []byte
	// layers has what openLayer calls each, the lowest first.
	layers    []string
	openLayer func(ctx context.Context, name string) (io.ReadCloser, error)
	close     func()
}

// Pull gets what the machine lacks of an image. An error that is not the machine's fault is a packages.ErrUnusable.
func (s *Store) Pull(ctx context.Context, request Request) (*Image, error) {
	var giveUp time.Time
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, maxRetryDelay) {
		image, err := (&pull{Store: s, Request: request, budget: budget{limit: s.limit}}).run(ctx)
		outage, passing := errors.AsType[registry.Outage](err)
		if giveUp.IsZero() {
			giveUp = time.Now().Add(s.Patience)
		}
		switch {
		case err == nil || errors.Is(err, packages.ErrUnusable):
			return image, err
		case !passing:
			return nil, packages.Unusable(err)
		case time.Now().After(giveUp):
			return nil, fmt.Errorf("%w: %w, and has been tried for %s", packages.ErrUnusable, outage, cell.FormatDuration(s.Patience))
		}
		request.Note(fmt.Sprintf("still trying to pull the image %q: %v", request.Image.Name(), outage))
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(delay):
		}
	}
}

// pull is one attempt.
type pull struct {
	*Store
	Request
	budget budget
	// open gives the source, which an image that is cached never needs.
	open    func() (*source, error)
	closers []func()
}

func (p *pull) run(ctx context.Context) (*Image, error) {
	p.open = sync.OnceValues(func() (*source, error) { return p.openSource(ctx) })
	defer func() {
		for _, closer := range slices.Backward(p.closers) {
			closer()
		}
	}()
	config, err := p.config(ctx)
	if err != nil {
		return nil, err
	}
	// Of a layer that is there twice the upper counts, and overlayfs refuses both.
	var wanted []int
	digests := config.RootFS.DiffIDs
	for i := range slices.Backward(digests) {
		if !slices.Contains(digests[i+1:], digests[i]) {
			wanted = append(wanted, i)
		}
	}
	image := &Image{Config: config.Config, layers: make([]*shelf.Item, len(wanted))}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for at, i := range wanted {
		group.Go(func() (err error) {
			if image.layers[at], err = p.layer(ctx, digests, i); err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(digests), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		image.Release()
		return nil, err
	}
	return image, nil
}

func (p *pull) openSource(ctx context.Context) (*source, error) {
	if archive := p.Image.Archive; archive != nil {
		return p.openUpload(ctx, archive.Name)
	}
	login, err := p.Login()
	if err != nil {
		return nil, err
	}
	repository, err := registry.Open(p.Image.Reference, login, p.Silence)
	if err != nil {
		return nil, err
	}
	s := &source{openLayer: repository.Layer}
	s.config, s.layers, err = repository.Image(ctx, p.Image.Digest, runtime.GOARCH)
	return s, err
}

func (p *pull) openUpload(ctx context.Context, name string) (*source, error) {
	tree, err := p.Archive()
	if err != nil {
		return nil, err
	}
	p.closers = append(p.closers, tree.Release)
	scratch, err := p.cache.Scratch()
	if err != nil {
		return nil, err
	}
	p.closers = append(p.closers, func() { _ = os.RemoveAll(scratch) }) // If not now, at the next start.
	s, err := openArchive(ctx, tree.Dir, name, scratch, p.limit)
	if err == nil {
		p.closers = append(p.closers, s.close)
	}
	return s, err
}

func (p *pull) config(ctx context.Context) (*v1.ConfigFile, error) {
	item, err := p.cache.Take(ctx, shelf.Key(p.Owner, "image", p.Image.Pin()), func(dir, _ string) error {
		s, err := p.open()
		if err != nil {
			return err
		}
		return errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, configFile), s.config, 0o600))
	})
	if err != nil {
		return nil, err
	}
	defer item.Release()
	text, err := os.ReadFile(filepath.Join(item.Dir, configFile))
	if err != nil {
		return nil, err
	}
	switch config, err := v1.ParseConfigFile(bytes.NewReader(text)); {
	case err != nil:
		return nil, fmt.Errorf("its configuration is damaged: %w", err)
	case config.OS != "" && (config.OS != "linux" || config.Architecture != runtime.GOARCH):
		return nil, fmt.Errorf("it is built for %.40q, and the machine is linux/%s", config.OS+"/"+config.Architecture, runtime.GOARCH)
	case len(config.RootFS.DiffIDs) == 0 || len(config.RootFS.DiffIDs) > maxLayers:
		return nil, fmt.Errorf("it has %d layers, and must have from 1 to %d", len(config.RootFS.DiffIDs), maxLayers)
	default:
		return config, nil
	}
}

// layer goes by the digest of the layer's contents, so images share it however each stores it.
func (p *pull) layer(ctx context.Context, digests []v1.Hash, i int) (*shelf.Item, error) {
	cached := true
	item, err := p.cache.Take(ctx, shelf.Key(p.Owner, fmt.Sprint(p.User), digests[i].String()), func(dir, _ string) error {
		cached = false
		s, err := p.open()
		if err != nil {
			return err
		} else if len(s.layers) != len(digests) {
			return errors.New("its manifest and its configuration disagree on the number of layers")
		}
		stored, err := s.openLayer(ctx, s.layers[i])
		if err != nil {
			return err
		}
		defer stored.Close()
		return p.storeLayer(ctx, stored, digests[i], dir)
	})
	if err == nil && cached {
		if err = p.budget.spend(sizeOf(item.Dir)); err != nil {
			item.Release()
			return nil, err
		}
	}
	return item, err
}

// storeLayer unpacks as the bytes arrive. Nothing uses dir unless they turn out to be the right ones.
func (p *pull) storeLayer(ctx context.Context, stored io.Reader, digest v1.Hash, dir string) error {
	plain, err := imagetar.Decompress(stored)
	if err != nil {
		return err
	}
	defer plain.Close()
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	hash := sha256.New()
	size, err := unpack(ctx, io.TeeReader(plain, hash), filepath.Join(dir, layerDir), p.User, &p.budget)
	if err != nil {
		return err
	}
	if _, err := io.Copy(hash, io.LimitReader(plain, maxTrailer)); err != nil {
		return err
	}
	if "sha256:"+hex.EncodeToString(hash.Sum(nil)) != digest.String() {
		return errors.New("it does not match its digest")
	}
	return os.WriteFile(filepath.Join(dir, sizeFile), strconv.AppendInt(nil, size, 10), 0o600)
}
