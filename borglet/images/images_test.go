//go:build linux

package images

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	ocilayout "github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sync/errgroup"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/packages"
	"borgcell/cell"
	"borgcell/cell/registry/registrytest"
)

type entry = registrytest.Entry

var check = borglettest.Check

type rig struct {
	*Store
	t        *testing.T
	dir      string
	registry *registrytest.Registry
}

func newRig(t *testing.T) rig {
	t.Parallel()
	dir := t.TempDir()
	store, err := Open(dir, cell.MiB)
	check(t, err)
	return rig{store, t, dir, registrytest.Start(t)}
}

func imageWith(layers ...v1.Layer) v1.Image { return registrytest.Image(v1.Config{}, layers...) }

func word(text string) v1.Layer { return registrytest.Layer(entry{Name: "word", Contents: text}) }

func giving(login []byte) func() ([]byte, error) {
	return func() ([]byte, error) { return login, nil }
}

func (r rig) push(name string, image registrytest.Pushable) Request {
	reference, digest := r.registry.Push(name, image)
	return Request{Image: &cell.Image{Reference: reference, Digest: digest}, Owner: "ada", User: packages.Caller, Login: giving(nil), Note: func(string) {}}
}

// upload makes a request for a package called "app" with these entries.
func (r rig) upload(entries ...borglettest.Entry) Request {
	archive := borglettest.Archive(r.t, entries...)
	pkg := &cell.Package{Name: "app", Digest: borglettest.Digest(archive)}
	cache, err := packages.Open(r.t.TempDir())
	check(r.t, err)
	return Request{Image: &cell.Image{Archive: pkg}, Owner: "ada", User: packages.Caller, Archive: func() (*packages.Tree, error) {
		return cache.Get(r.t.Context(), "ada", pkg, func(_ context.Context, to io.Writer) error {
			_, err := to.Write(archive)
			return err
		})
	}}
}

func (r rig) uploadFile(contents []byte) Request {
	return r.upload(borglettest.Entry{Name: "app", Contents: string(contents)})
}

func (r rig) wantWord(request Request, want string) *Image {
	r.t.Helper()
	image, err := r.Pull(r.t.Context(), request)
	check(r.t, err)
	if got := image.readFile("word"); got != want {
		r.t.Errorf("the image has %.20q, want %.20q", got, want)
	}
	return image
}

func (r rig) wantRefusal(request Request, phrase string) {
	r.t.Helper()
	if _, err := r.Pull(r.t.Context(), request); !errors.Is(err, packages.ErrUnusable) || !strings.Contains(err.Error(), phrase) {
		r.t.Errorf("got %v, want a refusal with %q", err, phrase)
	}
}

func (r rig) cachedLayers() int {
	found, _ := filepath.Glob(filepath.Join(r.dir, "cache", "*", layerDir))
	return len(found)
}

func TestHostileLayersAreRefusedAndLeaveNothing(t *testing.T) {
	r, outside := newRig(t), t.TempDir()
	victim, climb := filepath.Join(outside, "victim"), strings.Repeat("../", 20)
	check(t, os.WriteFile(victim, []byte("intact"), 0o600))
	exit := entry{Name: "exit", Type: tar.TypeSymlink, Link: outside}
	for _, entries := range [][]entry{
		{{Name: climb + victim}},
		{{Name: "/a/" + climb + victim}},
		{exit, {Name: "exit/victim"}},
		{exit, {Name: "exit/new/deep", Type: tar.TypeDir}},
		{exit, {Name: "exit/.wh.victim"}},
		{exit, {Name: "exit/.wh..wh..opq"}},
		{exit, {Name: "grab", Type: tar.TypeLink, Link: "exit/victim"}},
		{{Name: "up", Type: tar.TypeSymlink, Link: climb + outside}, {Name: "up/victim"}},
		{{Name: "grab", Type: tar.TypeLink, Link: climb + victim}},
		{{Name: ".wh..."}},
	} {
		r.wantRefusal(r.push("app:1", imageWith(registrytest.Layer(entries...))), "it leads outside")
	}
	r.wantRefusal(r.push("app:1", imageWith(registrytest.Layer(entry{Name: "d", Type: tar.TypeDir}, entry{Name: "l", Type: tar.TypeLink, Link: "d"}))), "hard link to a folder")
	r.wantRefusal(r.push("app:1", imageWith(word(strings.Repeat("x", 2<<20)))), "--image-cache of 1MiB")
	r.wantRefusal(r.push("app:1", imageWith(registrytest.Layer(entry{Name: strings.Repeat("d/", 300) + "f"}))), "--image-cache of 1MiB")
	if r.cachedLayers() > 0 {
		t.Error("a layer that was refused is in the cache")
	}
	// A later entry replaces a link, and is not written through it.
	r.wantWord(r.push("app:1", imageWith(registrytest.Layer(entry{Name: "word", Type: tar.TypeSymlink, Link: victim}, entry{Name: "word", Contents: "own"}))), "own")
	r.wantWord(r.push("app:1", imageWith(registrytest.Layer(entry{Name: "word", Type: tar.TypeSymlink, Link: victim}))), "")
	beside, _ := os.ReadDir(outside)
	if contents, _ := os.ReadFile(victim); string(contents) != "intact" || len(beside) != 1 {
		t.Errorf("outside there is now %v, with %q", beside, contents)
	}
}

func TestDevicesAndSpecialModeBitsAreDropped(t *testing.T) {
	r := newRig(t)
	image := r.wantWord(r.push("app:1", imageWith(registrytest.Layer(
		entry{Name: "/su", Mode: 0o6755, Contents: "linked"}, entry{Name: "word", Type: tar.TypeLink, Link: "su"},
		entry{Name: "sda", Type: tar.TypeBlock}, entry{Name: "mem", Type: tar.TypeChar}, entry{Name: "pipe", Type: tar.TypeFifo},
	))), "linked")
	found, err := os.ReadDir(filepath.Join(image.layers[0].Dir, layerDir))
	check(t, err)
	for _, file := range found {
		if info, _ := file.Info(); info.Mode() != 0o755 || len(found) != 2 {
			t.Errorf("%s has mode %v, and is one of %d", file.Name(), info.Mode(), len(found))
		}
	}
}

func TestALayerIsPulledOnceAndOnlyForItsOwner(t *testing.T) {
	r, base := newRig(t), word("base")
	request := r.push("private:1", imageWith(base))
	request.Login = giving([]byte(registrytest.Login + "\n"))
	var together errgroup.Group
	for range 5 {
		together.Go(func() error {
			_, err := r.Pull(t.Context(), request)
			return err
		})
	}
	check(t, together.Wait())
	const perImage = 2 // Its configuration, and one layer of its own.
	r.wantWord(r.push("app:2", imageWith(base, word("more"))), "more")
	if asked := r.registry.Blobs.Load(); asked > 5+perImage+1 || r.cachedLayers() != 2 {
		t.Errorf("the registry was asked for %d blobs, and %d layers are cached", asked, r.cachedLayers())
	}

	stranger := r.push("private:1", imageWith(base))
	stranger.Owner = "bob"
	r.wantRefusal(stranger, "wants a login")
	stranger.Login = giving([]byte("bob:guess"))
	r.wantRefusal(stranger, "refuses the login")

	r.registry.Intercept(func(http.ResponseWriter, *http.Request) bool {
		t.Error("a cached image needed its registry")
		return false
	})
	var err error
	r.Store, err = Open(r.dir, cell.MiB)
	check(t, err)
	r.wantWord(request, "base")
}

func TestTheCacheDropsWhatWasUnusedForLongest(t *testing.T) {
	r := newRig(t)
	var requests []Request
	for i, letter := range []string{"a", "b", "c", "d"} {
		text := strings.Repeat(letter, 300<<10)
		requests = append(requests, r.push("app:1", imageWith(word(text))))
		if image := r.wantWord(requests[i], text); i > 0 {
			image.Release()
		}
	}
	check(t, r.Collect(time.Time{}))
	r.registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusNotFound)
		return true
	})
	r.wantRefusal(requests[1], "does not have it")
	r.wantWord(requests[2], strings.Repeat("c", 300<<10))
	if r.cachedLayers() != 3 {
		t.Errorf("%d layers are cached, want the one in use and the latest two", r.cachedLayers())
	}
}

func TestALayerMustMatchItsDigest(t *testing.T) {
	r, asked := newRig(t), word("good")
	request := r.push("app:1", imageWith(asked))
	digest, _ := asked.Digest()
	r.registry.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if !strings.HasSuffix(request.URL.Path, digest.Hex) {
			return false
		}
		_, _ = w.Write(registrytest.Tar(entry{Name: "word", Contents: "evil"}))
		return true
	})
	r.wantRefusal(request, "layer 1 of 1")

	diffID, _ := asked.DiffID()
	r.wantRefusal(r.uploadFile(registrytest.Tar(
		entry{Name: "manifest.json", Contents: `[{"Config": "c", "Layers": ["l"]}]`},
		entry{Name: "c", Contents: `{"rootfs": {"diff_ids": ["` + diffID.String() + `"]}}`},
		entry{Name: "l", Contents: string(registrytest.Tar(entry{Name: "word", Contents: "evil"}))},
	)), "does not match its digest")
	r.registry.Intercept(nil)
	r.wantWord(request, "good")
}

func TestAPullOutlastsAnOutageAndSaysWhyItWaits(t *testing.T) {
	r := newRig(t)
	request := r.push("app:1", imageWith(word("late")))
	var mended atomic.Bool
	r.registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if !mended.Load() {
			http.Error(w, "some secret of the server's", http.StatusServiceUnavailable)
		}
		return !mended.Load()
	})
	request.Note = func(note string) {
		if mended.Store(true); !strings.HasSuffix(note, r.registry.Host+" answers 503 Service Unavailable") {
			t.Errorf("the note is %q", note)
		}
	}
	r.wantWord(request, "late")
}

func TestAPullThatHangsIsGivenUp(t *testing.T) {
	r, layer := newRig(t), word("never")
	request := r.push("app:1", imageWith(layer))
	digest, _ := layer.Digest()
	r.Silence, r.Patience = 200*time.Millisecond, time.Millisecond
	r.registry.Intercept(func(w http.ResponseWriter, request *http.Request) bool {
		if !strings.HasSuffix(request.URL.Path, digest.Hex) {
			return false
		}
		_, _ = io.WriteString(w, "\x1f\x8b\x08\x00\x00")
		w.(http.Flusher).Flush()
		<-request.Context().Done()
		return true
	})
	r.wantRefusal(request, r.registry.Host+" does not answer, and has been tried for")
}

func forArchitectures(t *testing.T, architectures ...string) v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, architecture := range architectures {
		plain := registrytest.Tar(entry{Name: "word", Contents: architecture})
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(plain)), nil }, tarball.WithCompression("zstd"))
		check(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: imageWith(layer), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}})
	}
	return index
}

func TestEachKindOfSourceGivesTheMachinesOwnImage(t *testing.T) {
	r, index := newRig(t), forArchitectures(t, "vax", runtime.GOARCH)
	dir := t.TempDir()
	_, err := ocilayout.Write(dir, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index}))
	check(t, err)
	var asFolder []borglettest.Entry
	var asTar []entry
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		if contents, isFolder := os.ReadFile(filepath.Join(dir, name)); isFolder == nil {
			asFolder, asTar = append(asFolder, borglettest.Entry{Name: "app/" + name, Contents: string(contents)}), append(asTar, entry{Name: name, Contents: string(contents)})
		}
		return err
	}))
	for _, request := range []Request{r.push("app:1", index), r.upload(asFolder...), r.uploadFile(registrytest.Tar(asTar...)), r.uploadFile(registrytest.Saved(imageWith(word(runtime.GOARCH))))} {
		r.wantWord(request, runtime.GOARCH).Release()
		check(t, r.Collect(time.Now()))
	}
	r.wantRefusal(r.push("app:1", forArchitectures(t, "vax")), "not built for linux/"+runtime.GOARCH)
	if left, _ := os.ReadDir(filepath.Join(r.dir, "cache")); len(left) > 0 {
		t.Errorf("the cache still has %v", left)
	}
}

func TestAnArchiveCannotReachTheMachinesFiles(t *testing.T) {
	r := newRig(t)
	private := filepath.Join(t.TempDir(), "private")
	check(t, os.WriteFile(private, []byte("{}"), 0o600))
	naming := func(config string) entry {
		return entry{Name: "manifest.json", Contents: `[{"Config": "` + config + `"}]`}
	}
	for _, request := range []Request{
		r.uploadFile(registrytest.Tar(entry{Name: "../evil"})),
		r.uploadFile(registrytest.Tar(naming(private))),
		r.uploadFile(registrytest.Tar(naming("c"), entry{Name: "c", Type: tar.TypeSymlink, Link: private})),
		r.upload(borglettest.Entry{Name: "app/index.json", Type: tar.TypeSymlink, Link: private}),
		r.upload(borglettest.Entry{Name: "app", Type: tar.TypeSymlink, Link: filepath.Dir(private)}),
	} {
		r.wantRefusal(request, "it leads outside")
	}
	r.wantRefusal(r.uploadFile([]byte("plain text")), "reading it as a tar")
	r.wantRefusal(r.uploadFile(registrytest.Tar(entry{Name: "bin/sh"})), "neither the manifest.json of `docker save`")
	r.wantRefusal(r.uploadFile(registrytest.Tar(entry{Name: "manifest.json", Contents: "[{}, {}]"})), "it holds 2 images")
}
