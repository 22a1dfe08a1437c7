package borgmaster

import (
	"cmp"
	"fmt"
	"net/http"

	"google.golang.org/grpc/status"

	"borgcell/borgmaster/monitor"
)

// serveTargets fails rather than give an old list, since Prometheus then keeps the one that it has.
func (m *Master) serveTargets(w http.ResponseWriter, request *http.Request) {
	query := request.URL.Query()
	for name, values := range query {
		if name != "port" && name != "owner" || len(values) > 1 {
			http.Error(w, fmt.Sprintf("%q is wrong: the parameters are port and owner, once each", name), http.StatusBadRequest)
			return
		}
	}
	r := m.replica.Load()
	if err := r.barrier(request.Context()); err != nil {
		http.Error(w, status.Convert(err).Message(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	// It fails only when the caller has gone.
	_ = monitor.WriteTargets(w, r.view, monitor.Selection{Port: cmp.Or(query.Get("port"), "metrics"), Owner: query.Get("owner")})
}
