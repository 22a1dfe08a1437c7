// Package sigma is the cell's web UI. It knows the cell only through the gRPC API, which it calls as the user.
//
// Tasks serve on other ports of a master's host, and browsers send cookies to every port. So the session is
// kept in the origin's own storage: any URL first gives an empty shell, whose script asks for the same URL
// with the session in a header. A browser never adds that header by itself, so no other site can use it.
package sigma

import (
	"context"
	"embed"
	"net/http"

	"github.com/klauspost/compress/gzhttp"
	"google.golang.org/grpc"
)

//go:embed static templates
var files embed.FS

// Cell is how Sigma reaches the API.
type Cell interface {
	// AsStranger has no credentials.
	AsStranger() grpc.ClientConnInterface
	// AsSession has the rights of a session's user for as long as it lasts. The error is UNAUTHENTICATED if it is not open.
	AsSession(ctx context.Context, session string) (connection grpc.ClientConnInterface, id string, err error)
}

type server struct{ cell Cell }

// New returns the handler of every path that the master has no other use for.
func New(cell Cell) http.Handler {
	s, mux := server{cell}, http.NewServeMux()
	for pattern, show := range map[string]pageFunc{
		"/{$}":                        cellPage,
		"/jobs":                       jobsPage,
		"/jobs/{owner}/{job}":         jobPage,
		"/jobs/{owner}/{job}/{index}": taskPage,
		"/machines":                   machinesPage,
		"/machines/{name}":            machinePage,
		"/quota":                      quotaPage,
		"/history":                    historyPage,
		"/query":                      queryPage,
	} {
		mux.Handle("GET "+pattern, gzhttp.GzipHandler(s.page(show)))
	}
	mux.HandleFunc("/", s.serveUnknown)
	mux.Handle("GET /static/", staticFiles())
	mux.HandleFunc("GET /login/", serveLogin)
	mux.HandleFunc("GET /logs/{name...}", s.serveLogs)
	mux.HandleFunc("POST /session", s.openSession)
	mux.HandleFunc("DELETE /session", s.endSession)
	return withSafeHeaders(http.NewCrossOriginProtection().Handler(mux))
}

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func withSafeHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy":      contentPolicy,
			"Cross-Origin-Opener-Policy":   "same-origin",
			"Cross-Origin-Resource-Policy": "same-origin",
			"Referrer-Policy":              "same-origin",
			"X-Content-Type-Options":       "nosniff",
			"Cache-Control":                "no-store",
		} {
			w.Header().Set(name, value)
		}
		next.ServeHTTP(w, r)
	})
}
