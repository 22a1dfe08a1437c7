package borgmaster

import (
	"log/slog"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"borgcell/borgmaster/gateway"
	"borgcell/borgmaster/sigma"
	"borgcell/cell/identity"
	"borgcell/state"
)

func (m *Master) newHTTPServer() *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", m.serveHealth)
	mux.Handle("/", sigma.New(sigmaCell{m}))
	mux.Handle(gateway.Prefix, gateway.New(m.connectHTTP))
	mux.Handle("GET /metrics", m.guardHTTP(promhttp.HandlerFor(m.meters.registry, promhttp.HandlerOpts{})))
	mux.Handle("GET /metrics/tasks", m.guardHTTP(promhttp.HandlerFor(m.meters.perTask, promhttp.HandlerOpts{})))
	mux.Handle("GET /targets", m.guardHTTP(http.HandlerFunc(m.serveTargets)))
	mux.Handle("GET /debug/pprof/", m.guardHTTP(http.HandlerFunc(pprof.Index)))
	mux.Handle("GET /debug/pprof/profile", m.guardHTTP(http.HandlerFunc(pprof.Profile)))
	return &http.Server{
		Handler: m.limits.limitHTTP(mux), MaxHeaderBytes: maxHeaderSize, TLSConfig: m.keyring.AsMaster(), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		ErrorLog: slog.NewLogLogger(m.log.Handler(), slog.LevelDebug), // Port scanners' handshakes.
	}
}

// certifiedCaller returns the zero Identity for a caller who has shown no certificate.
func certifiedCaller(r *http.Request) identity.Identity {
	if chains := r.TLS.VerifiedChains; len(chains) > 0 {
		return identity.Of(chains[0][0])
	}
	return identity.Identity{}
}

// guardHTTP admits a user, or a metrics token. It needs no majority, since metrics matter most when there is none.
func (m *Master) guardHTTP(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who := certifiedCaller(r)
		text, _ := bearerToken(r.Header.Get("Authorization"))
		var admitted bool
		m.replica.Load().view.Read(func(c *state.Cell) {
			if token, err := c.CheckToken(text, state.APIToken, time.Now()); err == nil {
				who = token.Bearer()
			}
			_, err := c.CheckToken(text, state.MetricsToken, time.Now())
			admitted = err == nil || who.Kind == identity.User && c.Honours(who)
		})
		if !admitted {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "this needs a bearer token from `borgcfg token create metrics`", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
