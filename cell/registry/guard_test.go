package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"borgcell/cell/registry/registrytest"
)

// These are the checks alone, with no transport behind them, so nothing can be sent.
func TestWhichAddressesMayBeAsked(t *testing.T) {
	for _, c := range []struct {
		url           string
		local, remote error
	}{
		{"https://registry.invalid/v2/", nil, nil},
		{"https://192.0.2.1/v2/", nil, nil},
		{"http://registry.invalid/v2/", errPlainHTTP, errPlainHTTP},
		{"http://LocalHost:1/", nil, errLoopback},
		{"https://[::ffff:127.0.0.2]/", nil, errLoopback},
		{"https://0.0.0.0/", errNotRegistry, errNotRegistry},
		{"https://169.254.1.1/", errNotRegistry, errNotRegistry},
		{"https://[fe80::1%25lo]/", errNotRegistry, errNotRegistry},
	} {
		request := httptest.NewRequest(http.MethodGet, c.url, nil)
		if local, remote := checkRequest(request, true), checkRequest(request, false); !errors.Is(local, c.local) || !errors.Is(remote, c.remote) {
			t.Errorf("%s: got %v from a registry on loopback, and %v from another", c.url, local, remote)
		}
	}
	for target, want := range map[string]error{"192.0.2.1:443": nil, "127.0.1.1:443": nil, "[::ffff:169.254.1.1]:443": errNotRegistry, "[ff02::1]:443": errNotRegistry} {
		if err := checkDial("tcp", target, nil); !errors.Is(err, want) {
			t.Errorf("%s: got %v", target, err)
		}
	}
}

// openRemote opens a repository of example.com, whose certificate httptest has. Every connection, whatever its address, goes to handler.
func openRemote(t *testing.T, repository, login string, handler http.HandlerFunc) *Repository {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	r, err := open("example.com/"+repository, []byte(login), &http.Transport{
		TLSClientConfig: server.Client().Transport.(*http.Transport).TLSClientConfig,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestAPullOverTLSWithABearerTokenAndBlobsElsewhere(t *testing.T) {
	t.Parallel()
	store, contents := registrytest.Start(t), strings.Repeat("x", int(maxDocumentSize))
	layer := registrytest.PlainLayer(registrytest.Entry{Name: "large", Contents: contents})
	_, pushed := store.Push("app:1", registrytest.Image(v1.Config{}, layer))
	serve := func(w http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		switch authorization := request.Header.Get("Authorization"); {
		case request.Host == "auth.example.com" && user+":"+password == registrytest.Login:
			fmt.Fprint(w, `{"token": "granted"}`)
		case request.Host == "cdn.example.com" && authorization == "":
			store.Store.ServeHTTP(w, request)
		case request.Host != "example.com" || authorization != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://auth.example.com/token",service="tests"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.Contains(request.URL.Path, "/blobs/"):
			http.Redirect(w, request, "https://cdn.example.com"+request.URL.Path, http.StatusTemporaryRedirect)
		default:
			store.Store.ServeHTTP(w, request)
		}
	}
	r := openRemote(t, "app:1", registrytest.Login, serve)
	digest, _, err := r.Resolve(t.Context())
	if err != nil || digest != pushed {
		t.Fatalf("got %s and %v, want %s", digest, err, pushed)
	}
	_, layers, err := r.Image(t.Context(), digest, "any")
	if err != nil {
		t.Fatal(err)
	}
	blob, err := r.Layer(t.Context(), layers[0])
	if err != nil {
		t.Fatal(err)
	}
	defer blob.Close()
	if got, err := io.ReadAll(blob); err != nil || !strings.Contains(string(got), contents) {
		t.Errorf("the layer has %d bytes, and ends with %v", len(got), err)
	}
	if _, _, err := openRemote(t, "app:1", "ada:guess", serve).Resolve(t.Context()); err == nil || !strings.Contains(err.Error(), "refuses the login") {
		t.Errorf("with a wrong password: %v", err)
	}
}

func TestARegistryCannotSendTheCellAstray(t *testing.T) {
	t.Parallel()
	redirect := func(to string) http.HandlerFunc {
		return func(w http.ResponseWriter, request *http.Request) { http.Redirect(w, request, to, http.StatusFound) }
	}
	for _, c := range []struct {
		answer http.HandlerFunc
		want   string
	}{
		{redirect("http://localhost:1/admin"), string(errLoopback)},
		{redirect("http://cdn.example.com/"), string(errPlainHTTP)},
		{redirect("/v2/again"), string(errRedirects)},
		{redirect("https://127.0.0.1:1/"), "by a private address"},
		{func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxDocumentSize+1)) }, "too large"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		_, _, err := openRemote(t, "app:1", registrytest.Login, func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path != "/v2/" {
				c.answer(w, request)
			}
		}).Resolve(ctx)
		cancel()
		if _, passing := errors.AsType[Outage](err); err == nil || passing || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want a lasting failure with %q", err, c.want)
		}
	}
}
