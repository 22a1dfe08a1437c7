// Webserver is the program that web.borg and allocs.borg run. It tells each visitor which task answered.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	log.SetOutput(os.Stdout)
	listener, err := net.Listen("tcp", ":"+os.Getenv("BORG_PORT_HTTP"))
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("listening on %s", listener.Addr())
	server := &http.Server{Handler: http.HandlerFunc(greet), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.Serve(listener))
}

func greet(w http.ResponseWriter, r *http.Request) {
	log.Printf("%s %q from %s", r.Method, r.URL.Path, r.RemoteAddr)
	fmt.Fprintf(w, "job=%s index=%s machine=%s pid=%d\n", os.Getenv("BORG_JOB"), os.Getenv("BORG_TASK_INDEX"), os.Getenv("BORG_MACHINE"), os.Getpid())
}
