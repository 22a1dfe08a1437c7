package registry

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"borgcell/cell/registry/registrytest"
)

func resolve(t *testing.T, reference string, login []byte) string {
	repository, err := Open(reference, login, time.Minute)
	if err != nil {
		return err.Error()
	}
	digest, architectures, err := repository.Resolve(t.Context())
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(digest, architectures)
}

func TestATagResolvesToItsDigestAndArchitectures(t *testing.T) {
	t.Parallel()
	server, image := registrytest.Start(t), registrytest.Image(v1.Config{})
	var index v1.ImageIndex = empty.Index
	for _, platform := range []string{"linux/arm64", "windows/386", "linux/amd64", "unknown/unknown", "linux/amd64/v3"} {
		parsed, _ := v1.ParsePlatform(platform)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: parsed}})
	}
	for architectures, pushed := range map[string]registrytest.Pushable{runtime.GOARCH: image, "amd64 arm64": index} {
		reference, digest := server.Push("app:1", pushed)
		if got := resolve(t, reference, nil); got != digest+"["+architectures+"]" {
			t.Errorf("got %s, want %s for %s", got, digest, architectures)
		}
	}
}

func TestFailuresNameTheirCauseAndQuoteNoPage(t *testing.T) {
	t.Parallel()
	server := registrytest.Start(t)
	private, _ := server.Push("private:1", registrytest.Image(v1.Config{}))
	answer := func(status int) *httptest.Server {
		other := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "confidential", status) }))
		other.Config.ErrorLog = log.New(io.Discard, "", 0)
		t.Cleanup(other.Close)
		return other
	}
	refusing, page, untrusted := answer(http.StatusTeapot), answer(http.StatusOK), answer(http.StatusOK)
	refusing.Start()
	page.Start()
	untrusted.StartTLS()
	for _, c := range []struct {
		reference string
		login     []byte
		want      string
	}{
		{server.Host + "/absent", nil, "does not have it"},
		{private, nil, "wants a login"},
		{private, []byte("ada:confidential"), "refuses the login"},
		{private, []byte("confidential"), "does not hold USER:PASSWORD"},
		{refusing.Listener.Addr().String() + "/app", nil, "answers 418"},
		{page.Listener.Addr().String() + "/app", nil, "is not an image"},
		{untrusted.Listener.Addr().String() + "/app", nil, "is not trusted"},
	} {
		if got := resolve(t, c.reference, c.login); !strings.Contains(got, c.want) || strings.Contains(got, "confidential") {
			t.Errorf("%s: got %q, want %q", c.reference, got, c.want)
		}
	}
}
