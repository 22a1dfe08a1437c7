package health

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"borgcell/cell"
)

func portOf(server *httptest.Server) Port {
	address := netip.MustParseAddrPort(server.Listener.Addr().String())
	return Port{Number: address.Port(), Hosts: []netip.Addr{address.Addr()}}
}

func wantSaw(t *testing.T, probe Probe, want string) {
	t.Helper()
	err := attempt(t.Context(), time.Minute, probe)
	if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
		t.Errorf("the probe saw %v, want %q", err, want)
	}
}

func TestAnHTTPCheckReachesOnlyTheTasksPortAndNeverQuotesIt(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the check reached another server") }))
	defer other.Close()
	t.Setenv("HTTP_PROXY", other.URL)
	task := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, "/", http.StatusFound)
		case "/absolute":
			http.Redirect(w, r, "http://"+r.Host+"/", http.StatusFound)
		case "/away":
			http.Redirect(w, r, other.URL+"/hunter2", http.StatusFound)
		case "/loop":
			http.Redirect(w, r, "/loop", http.StatusFound)
		case "/sick":
			http.Error(w, "hunter2", http.StatusServiceUnavailable)
		case "/virtual":
			if r.Host != "shop.test" || r.Header.Get("X-Key") != "k" || r.URL.RawQuery != "deep=1" {
				w.WriteHeader(http.StatusNotFound)
			}
		case "/babble", "/mute":
			connection, _, _ := http.NewResponseController(w).Hijack()
			if r.URL.Path == "/babble" {
				fmt.Fprint(connection, "hunter2\r\n\r\n")
			}
			connection.Close()
		}
	}))
	defer task.Close()
	host := map[string]string{"host": "shop.test", "X-Key": "k"}
	for _, c := range []struct {
		check *cell.HealthCheck
		want  string
	}{
		{&cell.HealthCheck{Path: "/"}, ""},
		{&cell.HealthCheck{Path: "/moved"}, ""},
		{&cell.HealthCheck{Path: "/absolute"}, ""},
		{&cell.HealthCheck{Path: "/absolute", Headers: host}, ""},
		{&cell.HealthCheck{Path: "/away"}, "302 Found, a redirect away from the task's own port"},
		{&cell.HealthCheck{Path: "/away", Statuses: []uint32{302}}, ""},
		{&cell.HealthCheck{Path: "/loop"}, "leads to no page"},
		{&cell.HealthCheck{Path: "/sick"}, "answered 503 Service Unavailable"},
		{&cell.HealthCheck{Path: "/", Statuses: []uint32{204}}, "answered 200 OK"},
		{&cell.HealthCheck{Path: "/virtual?deep=1", Headers: host}, ""},
		{&cell.HealthCheck{Path: "/babble"}, "did not answer in HTTP"},
		{&cell.HealthCheck{Path: "/mute"}, "hung up without an answer"},
		{&cell.HealthCheck{Path: "/", Tls: true}, "does not speak TLS"},
	} {
		t.Run(c.check.String(), func(t *testing.T) { wantSaw(t, HTTP(withDefaults(c.check), portOf(task)), c.want) })
	}
}

func TestChecksOfTLSAndOfTCP(t *testing.T) {
	task := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	task.Config.ErrorLog = log.New(io.Discard, "", 0)
	task.StartTLS()
	defer task.Close()
	wantSaw(t, HTTP(withDefaults(&cell.HealthCheck{Path: "/", Tls: true}), portOf(task)), "")
	wantSaw(t, TCP(portOf(task)), "")

	// The near end of a connection is a port that the test holds, and on which nothing listens.
	connection, err := net.Dial("tcp", task.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer connection.Close()
	deaf := portOf(task)
	deaf.Number = netip.MustParseAddrPort(connection.LocalAddr().String()).Port()
	wantSaw(t, TCP(deaf), "nothing listens")
}

func TestAnAdvertisedAddressIsUsedOnlyIfItIsTheMachinesOwn(t *testing.T) {
	for advertised, want := range map[string]int{"127.0.0.1:1": 2, "127.0.0.9:1": 3, "203.0.113.7:1": 2, "gateway.test:1": 2} {
		if hosts := OwnHosts(advertised); len(hosts) != want {
			t.Errorf("%s gives %v", advertised, hosts)
		}
	}
}
