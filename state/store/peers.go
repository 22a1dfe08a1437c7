package store

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
	"go.uber.org/zap"
)

func peerURL(address string) url.URL { return url.URL{Scheme: "https", Host: address} }

// servePeers takes the place of etcd's own listener, which could not share the master's certificates or its choice of ports.
func (m *Member) servePeers(listener net.Listener, logger *zap.Logger) {
	m.peers = &http.Server{
		Handler: etcdhttp.NewPeerHandler(logger, m.etcd.Server), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute,
		ErrorLog: log.New(io.Discard, "", 0), // Port scanners' handshakes.
	}
	go m.peers.Serve(listener) //nolint:errcheck // It ends with Close.
}

// Impatient makes writes to a listener's connections fail after a while. One goroutine
// writes all of Raft's messages to a peer, and a silent connection would hold it for a quarter of an hour.
type Impatient struct{ net.Listener }

// Accept is that of net.Listener.
func (l Impatient) Accept() (net.Conn, error) {
	connection, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return impatientConn{connection}, nil
}

type impatientConn struct{ net.Conn }

func (c impatientConn) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(rafthttp.DefaultConnWriteTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
