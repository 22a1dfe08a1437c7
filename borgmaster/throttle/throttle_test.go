package throttle

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

var small = Limits{Rate: 10, Burst: 20, Each: Amounts{4, 4, 100}, InAll: Amounts{6, 6, 150}, Assured: Amounts{1, 1, 10}}

func ignore(string) {}

func wantRefusal(t *testing.T, err error, text string, worthWaiting bool) {
	t.Helper()
	if _, busy := api.RetryAfter(err); status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), text) || busy != worthWaiting {
		t.Fatalf("got %v (worth waiting: %t), want %q", err, busy, text)
	}
}

func admit(t *testing.T, p *Pool, caller string) *Hold {
	t.Helper()
	hold, err := p.Admit(caller)
	if err != nil {
		t.Fatal(err)
	}
	return hold
}

func TestACallerOverItsRateWaitsAndNobodyElseDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(small, ignore)
		for range small.Burst {
			admit(t, p, "ann").Close()
		}
		for i := range 1000 { // Sweeping must not forget the debt.
			admit(t, p, fmt.Sprint(i)).Close()
		}
		_, err := p.Admit("ann")
		wantRefusal(t, err, "ann is over the limit of 10 calls a second", true)
		time.Sleep(time.Second / 10)
		admit(t, p, "ann").Close()
	})
}

func TestIdleAccountsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool(small, ignore)
		for i := range 10_000 {
			admit(t, p, fmt.Sprint(i)).Close()
			time.Sleep(time.Second)
		}
		if len(p.accounts) > 100 || p.held != (Amounts{}) {
			t.Errorf("%d accounts hold %v", len(p.accounts), p.held)
		}
	})
}

func TestAFullMasterStillServesThoseWhoAskForLittle(t *testing.T) {
	p := NewPool(small, ignore)
	var holds []*Hold
	for _, caller := range []string{"ann", "ann", "ann", "ann", "bob", "bob"} {
		holds = append(holds, admit(t, p, caller))
	}
	_, err := p.Admit("ann")
	wantRefusal(t, err, "ann is at the limit of 4 calls in progress", true)
	_, err = p.Admit("bob")
	wantRefusal(t, err, "the master is at its limit of 6 calls in progress", true)
	admit(t, p, "admin").Close()
	holds[0].Close()
	admit(t, p, "bob")
}

func TestWaitingIsAdvisedOnlyWhereItHelps(t *testing.T) {
	hold := NewPool(small, ignore).Open("ann")
	wantRefusal(t, hold.Take(Bytes, 101), "100B of requests", false)
	if hold.Take(Bytes, 60) != nil || hold.Take(Streams, 4) != nil {
		t.Fatal("refused within the limits")
	}
	wantRefusal(t, hold.Take(Bytes, 60), "100B of requests", true)
	wantRefusal(t, hold.Take(Streams, 1), "4 open streams", false)
}

func TestRequestsOnTheirWayInAreAbortedAtTheLimit(t *testing.T) {
	p, arrivals, aborted := NewPool(small, ignore), &Arrivals{}, make(chan error, 2)
	call, abort := admit(t, p, "ann"), func(err error) { aborted <- err }
	arrivals.count(1000) // Nothing is awaited: this is an upload's.
	stalled := arrivals.Await(call, abort)
	for range 10 { // Those that do arrive no longer count.
		arrival := arrivals.Await(call, abort)
		arrivals.count(90)
		arrival.Done(90)
	}
	arrivals.count(100)
	if p.held[Bytes] != 100 {
		t.Fatalf("%d bytes are charged", p.held[Bytes])
	}
	arrivals.count(1)
	wantRefusal(t, <-aborted, "100B of requests", true)
	if stalled.Done(0); p.held[Bytes] != 0 {
		t.Errorf("%d bytes are still charged", p.held[Bytes])
	}
}

func TestCallersTakeTurnsOnlyWithThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns("scans", 1, ignore)
		done, _ := turns.Take(t.Context(), "ann")
		other, err := turns.Take(t.Context(), "bob")
		if err != nil {
			t.Fatal(err)
		}
		other()
		_, err = turns.Take(t.Context(), "ann")
		wantRefusal(t, err, "ann has been at the limit of 1 scans at once", true)
		time.AfterFunc(time.Second, done)
		if done, err = turns.Take(t.Context(), "ann"); err != nil {
			t.Fatal(err)
		}
		if done(); len(turns.queues) > 0 {
			t.Errorf("queues are left: %v", turns.queues)
		}
	})
}

// pipes is a listener in memory, whose callers choose their own address.
type pipes struct {
	net.Listener
	next net.Conn
}

type pipeEnd struct {
	net.Conn
	from net.Addr
}

func (p *pipes) Accept() (net.Conn, error) { return p.next, nil }
func (p pipeEnd) RemoteAddr() net.Addr     { return p.from }

func TestAFullLobbyClosesTheOldestStrangerOfTheBusiestHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := &pipes{}
		lobby := NewLobby(listener, 3, 1, ignore)
		closed := map[string]bool{}
		connect := func(name string, host byte) *Conn {
			near, far := net.Pipe()
			listener.next = pipeEnd{far, &net.TCPAddr{IP: net.IPv4(127, 0, 0, host)}}
			accepted, _ := lobby.Accept()
			t.Cleanup(func() { _ = near.Close() })
			go func() {
				_, err := near.Read(make([]byte, 1))
				if err == io.EOF { //nolint:errorlint // A pipe does not wrap it.
					closed[name] = true
				}
			}()
			synctest.Wait()
			return ConnAt(accepted.LocalAddr())
		}
		began := time.Now()
		connect("quiet", 1)
		connect("ann's", 2).Vouch("ann")
		connect("ann's second", 2).Vouch("ann")
		connect("idle", 2)
		if len(closed) > 0 || time.Since(began) > 0 {
			t.Fatalf("with room to spare, closed %v", closed)
		}
		connect("new", 3)
		if len(closed) != 1 || !closed["ann's second"] || time.Since(began) != handshakeGrace {
			t.Errorf("closed %v after %s", closed, time.Since(began))
		}
	})
}

func BenchmarkAdmit(b *testing.B) {
	p := NewPool(Limits{Rate: 1e9, Burst: 1e9, Each: small.Each, InAll: small.InAll}, ignore)
	arrivals := &Arrivals{}
	for b.Loop() {
		hold, _ := p.Admit("ann")
		arrival := arrivals.Await(hold, nil)
		arrivals.count(50)
		arrival.Done(50)
		_ = hold.Take(Bytes, 50)
		hold.Close()
	}
}
