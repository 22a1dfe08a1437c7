package throttle

import (
	"container/list"
	"net"
	"sync"
	"time"
)

// handshakeGrace is how long a new connection is safe from being closed to make room.
const handshakeGrace = 3 * time.Second

// Lobby is a listener that bounds the connections for which nobody has vouched. When it is full it
// closes the oldest from the host that has most, rather than turn away the newest, which may be anyone's.
type Lobby struct {
	net.Listener
	size, perCaller int
	refused         func(limit string)
	// left has a value once there may be room.
	left chan struct{}

	mu sync.Mutex
	// strangers holds each host's connections, oldest first, and waiting counts them all.
	strangers map[string]*list.List
	waiting   int
	vouched   map[string]int
}

// NewLobby has room for size connections, and lets perCaller more pass for each caller that is vouched for.
func NewLobby(listener net.Listener, size, perCaller int, refused func(limit string)) *Lobby {
	return &Lobby{
		Listener: listener, size: size, perCaller: perCaller, refused: refused,
		left: make(chan struct{}, 1), strangers: map[string]*list.List{}, vouched: map[string]int{},
	}
}

// Accept returns a *Conn.
func (l *Lobby) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	for victim := l.victim(); victim != nil; victim = l.victim() {
		select {
		case <-l.left:
		case <-time.After(time.Until(victim.since.Add(handshakeGrace))):
			if l.victim() == victim {
				l.refused("connections")
				_ = victim.Close() // Its server finds out by its next read.
			}
		}
	}
	c := &Conn{Conn: accepted, lobby: l, host: Host(accepted.RemoteAddr().String()), since: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.strangers[c.host] == nil {
		l.strangers[c.host] = list.New()
	}
	c.place = l.strangers[c.host].PushBack(c)
	l.waiting++
	return c, nil
}

// victim returns nil while there is room.
func (l *Lobby) victim() *Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting < l.size {
		return nil
	}
	var victim *Conn
	most := 0
	for _, connections := range l.strangers {
		oldest := connections.Front().Value.(*Conn)
		if count := connections.Len(); count > most || count == most && oldest.since.Before(victim.since) {
			victim, most = oldest, count
		}
	}
	return victim
}

// Host returns an address without its port.
func Host(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

// Conn is a connection that came through a Lobby.
type Conn struct {
	net.Conn
	Arrivals
	lobby *Lobby
	host  string
	since time.Time

	// The lobby's lock guards these. At most one is set.
	place  *list.Element
	caller string
}

// Vouch takes the connection out of the lobby, unless its caller has too many.
func (c *Conn) Vouch(caller string) {
	c.lobby.mu.Lock()
	defer c.lobby.mu.Unlock()
	if c.place != nil && c.lobby.vouched[caller] < c.lobby.perCaller {
		c.leave()
		c.caller = caller
		c.lobby.vouched[caller]++
	}
}

func (c *Conn) leave() {
	l := c.lobby
	if c.caller != "" {
		if l.vouched[c.caller]--; l.vouched[c.caller] == 0 {
			delete(l.vouched, c.caller)
		}
	}
	if c.place != nil {
		if l.strangers[c.host].Remove(c.place); l.strangers[c.host].Len() == 0 {
			delete(l.strangers, c.host)
		}
		l.waiting--
		select {
		case l.left <- struct{}{}:
		default:
		}
	}
	c.place, c.caller = nil, ""
}

func (c *Conn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.count(int64(n))
	return n, err
}

// Close is that of net.Conn.
func (c *Conn) Close() error {
	c.lobby.mu.Lock()
	c.leave()
	c.lobby.mu.Unlock()
	return c.Conn.Close()
}

// LocalAddr also leads ConnAt back to c, since the addresses are all that a call is told of its connection.
func (c *Conn) LocalAddr() net.Addr { return localAddr{c.Conn.LocalAddr(), c} }

type localAddr struct {
	net.Addr
	conn *Conn
}

// ConnAt returns the connection whose LocalAddr that is, or nil if it came through no lobby.
func ConnAt(local net.Addr) *Conn {
	address, _ := local.(localAddr)
	return address.conn
}
