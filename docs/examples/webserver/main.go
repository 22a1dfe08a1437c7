// Webserver is the program that web.borg and allocs.borg run. It tells each visitor which task answered.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

func main() {
	log.SetOutput(os.Stdout)
	listener, err := net.Listen("tcp", ":"+os.Getenv("BORG_PORT_HTTP"))
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on %s", listener.Addr())
	http.HandleFunc("/metrics", showMetrics)
	http.HandleFunc("/", greet)
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.Serve(listener))
}

var visits atomic.Int64

func showMetrics(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	fmt.Fprintln(w, "webserver_visits_total", visits.Load())
}

func greet(w http.ResponseWriter, r *http.Request) {
	visits.Add(1)
	log.Printf("%s %q from %s", r.Method, r.URL.Path, r.RemoteAddr)
	fmt.Fprintf(w, "job=%s index=%s machine=%s pid=%d\n", os.Getenv("BORG_JOB"), os.Getenv("BORG_TASK_INDEX"), os.Getenv("BORG_MACHINE"), os.Getpid())
}
