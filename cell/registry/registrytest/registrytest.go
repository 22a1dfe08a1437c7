// Package registrytest builds images for tests, and serves them on loopback.
package registrytest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/elf"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Login is what a repository whose name begins with "private" asks for.
const Login = "ada:open sesame"

// Registry lasts as long as its test.
type Registry struct {
	Host string
	// Store serves what has been pushed, and asks for no login.
	Store http.Handler
	// Blobs counts the layers and configurations that have been asked for.
	Blobs atomic.Int64

	t         testing.TB
	backDoor  *httptest.Server
	intercept atomic.Pointer[Interceptor]
}

// Interceptor may answer in the registry's place, and reports whether it did.
type Interceptor func(http.ResponseWriter, *http.Request) bool

// Start starts an empty registry.
func Start(t testing.TB) *Registry {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r := &Registry{Store: store, t: t, backDoor: httptest.NewServer(store)}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if intercept := r.intercept.Load(); intercept != nil && *intercept != nil && (*intercept)(w, request) {
			return
		}
		user, password, _ := request.BasicAuth()
		if path := request.URL.Path; (path == "/v2/" || strings.HasPrefix(path, "/v2/private")) && user+":"+password != Login {
			w.Header().Set("WWW-Authenticate", `Basic realm="tests"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		} else if strings.Contains(path, "/blobs/") {
			r.Blobs.Add(1)
		}
		store.ServeHTTP(w, request)
	}))
	t.Cleanup(func() {
		front.CloseClientConnections()
		front.Close()
		r.backDoor.Close()
	})
	r.Host = front.Listener.Addr().String()
	return r
}

// Intercept replaces the interceptor, which may be nil.
func (r *Registry) Intercept(intercept Interceptor) { r.intercept.Store(&intercept) }

// Pushable is an image or an index.
type Pushable interface {
	remote.Taggable
	Digest() (v1.Hash, error)
}

// Push stores an image as NAME:TAG, and returns its full reference and its digest.
func (r *Registry) Push(tag string, image Pushable) (reference, digest string) {
	r.t.Helper()
	target := must(name.ParseReference(r.backDoor.Listener.Addr().String() + "/" + tag))
	if err := remote.Push(target, image); err != nil {
		r.t.Fatal(err)
	}
	return r.Host + "/" + tag, must(image.Digest()).String()
}

// must is for what works on memory alone.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Entry is one of a tar. By default it is a file of mode 0644.
type Entry struct {
	Name, Contents, Link string
	Type                 byte
	Mode                 int64
}

// Tar packs entries, in order.
func Tar(entries ...Entry) []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, e := range entries {
		must(0, writer.WriteHeader(&tar.Header{Name: e.Name, Typeflag: cmp.Or(e.Type, tar.TypeReg), Linkname: e.Link, Mode: cmp.Or(e.Mode, 0o644), Size: int64(len(e.Contents))}))
		must(io.WriteString(writer, e.Contents))
	}
	must(0, writer.Close())
	return archive.Bytes()
}

// Layer is a gzipped layer.
func Layer(entries ...Entry) v1.Layer {
	archive := Tar(entries...)
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }))
}

// PlainLayer is not compressed.
func PlainLayer(entries ...Entry) v1.Layer {
	return static.NewLayer(Tar(entries...), types.DockerUncompressedLayer)
}

// Image is for this machine. Its lowest layer comes first.
func Image(config v1.Config, layers ...v1.Layer) v1.Image {
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}}))
	return must(mutate.AppendLayers(base, layers...))
}

// Saved returns what `docker save` would write.
func Saved(image v1.Image) []byte {
	var archive bytes.Buffer
	must(0, tarball.Write(must(name.NewTag("localhost/saved:1")), image, &archive))
	return archive.Bytes()
}

// Busybox returns a layer with a shell and its tools, or skips the test.
func Busybox(t testing.TB) v1.Layer {
	t.Helper()
	if busybox() == nil {
		t.Skip("it needs a static busybox, as from the package busybox-static")
	}
	return busybox()
}

var busybox = sync.OnceValue(func() v1.Layer {
	path, _ := exec.LookPath("busybox")
	program, _ := os.ReadFile(path)
	if parsed, err := elf.NewFile(bytes.NewReader(program)); err != nil || parsed.Section(".interp") != nil {
		return nil
	}
	entries := []Entry{
		{Name: "bin/busybox", Contents: string(program), Mode: 0o755},
		{Name: "etc/passwd", Contents: "root:x:0:0::/root:/bin/sh\n"},
		{Name: "root", Type: tar.TypeDir, Mode: 0o700},
	}
	for tool := range strings.FieldsSeq("cat dd env grep httpd id ls mkdir mv nslookup readlink rm sh sleep stat tail test touch true tty wget") {
		entries = append(entries, Entry{Name: "bin/" + tool, Type: tar.TypeSymlink, Link: "/bin/busybox"})
	}
	return PlainLayer(entries...) // Compressing it would take most of a test's time.
})
