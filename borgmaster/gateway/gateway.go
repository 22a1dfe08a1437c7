// Package gateway serves the user API as HTTP and JSON. grpc-gateway generates its routes, in api, from routes.yaml.
// This package adds what that leaves out: it refuses what would be ignored, bounds bodies, and gives streams their forms.
package gateway

import (
	"context"
	_ "embed"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/genproto/googleapis/api/httpbody"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	routes "borgcell/borgmaster/gateway/api"
	"borgcell/cell/api"
)

// Prefix begins every path that the gateway serves.
const Prefix = "/v1/"

//go:embed openapi.json
var openAPI []byte

// Connect returns a connection that speaks for whoever sent a request, and whether they showed any credentials.
type Connect func(*http.Request) (connection grpc.ClientConnInterface, known bool, err error)

// forStrangers holds the paths that take their credential in the body.
var forStrangers = map[string]bool{"/v1/login": true, "/v1/sessions": true}

type gateway struct {
	connect Connect
	routes  *runtime.ServeMux
	// A browser shows a client certificate to any site's requests.
	origins http.CrossOriginProtection
}

// New returns the handler of all under Prefix.
func New(connect Connect) http.Handler {
	none := func(string) (string, bool) { return "", false }
	g := &gateway{connect: connect, routes: runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &codec{runtime.HTTPBodyMarshaler{Marshaler: &strict}}),
		runtime.WithIncomingHeaderMatcher(none), runtime.WithOutgoingHeaderMatcher(none), runtime.WithOutgoingTrailerMatcher(none),
		runtime.WithDisablePathLengthFallback(), runtime.WithDisableChunkedEncoding(),
		runtime.WithForwardResponseOption(func(ctx context.Context, _ http.ResponseWriter, _ proto.Message) error {
			exchangeOf(ctx).chooseForm(ctx)
			return nil
		}),
		runtime.WithForwardResponseRewriter(func(ctx context.Context, message proto.Message) (any, error) {
			x := exchangeOf(ctx)
			data, err := x.render(message)
			return &httpbody.HttpBody{ContentType: x.contentType(), Data: data}, err
		}),
		runtime.WithErrorHandler(func(ctx context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, _ http.ResponseWriter, _ *http.Request, err error) {
			exchangeOf(ctx).fail(err)
		}),
		runtime.WithRoutingErrorHandler(func(ctx context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, _ http.ResponseWriter, r *http.Request, httpStatus int) {
			exchangeOf(ctx).fail(noRoute(r, httpStatus))
		}),
	)}
	_ = routes.RegisterMasterHandlerClient(context.Background(), g.routes, api.NewMasterClient(relay{})) // It never fails.
	return g
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Logs are users' text, which no browser may take for a page.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	w.Header().Set("Cache-Control", "no-store")
	if r.URL.Path == Prefix+"openapi.json" && r.Method == http.MethodGet {
		w.Header().Set("Content-Type", jsonType)
		_, _ = w.Write(openAPI) // The caller has gone.
		return
	}
	x := newExchange(w, r)
	defer x.fail(nil)
	if err := g.admit(x); err != nil {
		x.fail(err)
	} else {
		g.routes.ServeHTTP(w, x.request)
	}
	x.finish()
}

// admit comes before the body is read, so that strangers cannot make the master hold much.
func (g *gateway) admit(x *exchange) (err error) {
	if g.origins.Check(x.request) != nil {
		return status.Error(codes.PermissionDenied, "this API takes no requests from the pages of other sites")
	}
	var known bool
	switch x.connection, known, err = g.connect(x.request); {
	case err != nil:
		return err
	case known:
		return x.openBody(api.MaxMessageSize)
	case forStrangers[x.request.URL.Path]:
		return x.openBody(strangersBody)
	}
	return status.Error(codes.Unauthenticated, "this needs the header `Authorization: Bearer TOKEN`, with a token from `borgcfg token create api`")
}
