//go:build linux

package e2e_test

import (
	"io"
	"net"
	"slices"
	"sync"
	"testing"
)

// A relay passes connections on, and can make those that it has go silent without closing them, as a firewall that forgets them does.
type relay struct {
	mu       sync.Mutex
	inbound  []net.Conn
	outbound []net.Conn
}

func (r *rig) startRelay(from, to string) *relay {
	listener, err := net.Listen("tcp", from)
	r.check(err)
	l := &relay{}
	r.t.Cleanup(func() {
		listener.Close()
		l.silence()
		for _, connection := range l.inbound {
			connection.Close()
		}
	})
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			out, err := net.Dial("tcp", to)
			if err != nil {
				in.Close()
				continue
			}
			l.mu.Lock()
			l.inbound, l.outbound = append(l.inbound, in), append(l.outbound, out)
			l.mu.Unlock()
			go io.Copy(in, out) //nolint:errcheck // It ends when a side is closed.
			go io.Copy(out, in) //nolint:errcheck // So does this.
		}
	}()
	return l
}

func (l *relay) silence() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, connection := range l.outbound {
		connection.Close()
	}
}

func TestAConnectionThatGoesSilentIsDialledAgainAndCostsNoTask(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	outside, inside := r.address(1), r.address(1)
	relay := r.startRelay(outside, inside)
	r.startBorglet("m1", "--listen", inside, "--advertise", outside)
	r.borgcfg("up", r.jobFile(`service(name = "web", command = "gate never", lost_after = "1s")`))
	pids := r.awaitRunning("web")
	relay.silence()
	r.borgcfg("up", r.jobFile(`batch(name = "next", command = "true")`))
	if now := r.awaitRunning("web"); !slices.Equal(now, pids) || countKind(r.events(""), "unreachable") > 0 {
		t.Errorf("the pids went from %v to %v:\n%s", pids, now, r.borgcfg("get", "events"))
	}
}
