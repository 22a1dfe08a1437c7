package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// guardedTransport makes only the requests that checkRequest allows. The library would send logins
// in the clear to any private address, and follow any number of redirects.
type guardedTransport struct {
	network            http.RoundTripper
	registryOnLoopback bool
	// distrust is set once a certificate has been refused, which is no reason to try without.
	distrust atomic.Pointer[tls.CertificateVerificationError]
}

func newNetwork(silence time.Duration) http.RoundTripper {
	dialer := net.Dialer{Timeout: silence, Control: checkDial}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatientConn{conn, silence}, nil
		},
	}
}

func (t *guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := checkRequest(request, t.registryOnLoopback); err != nil {
		return nil, err
	}
	if distrust := t.distrust.Load(); distrust != nil {
		return nil, distrust
	}
	reply, err := t.network.RoundTrip(request)
	if distrust, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		t.distrust.Store(distrust)
	}
	if err == nil && (reply.StatusCode != http.StatusOK || !isForBlob(request)) {
		reply.Body = http.MaxBytesReader(nil, reply.Body, maxDocumentSize)
	}
	return reply, err
}

// impatientConn fails once it has been silent for too long, however long a large download takes as a whole.
type impatientConn struct {
	net.Conn
	silence time.Duration
}

func (c impatientConn) Read(buffer []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.silence)) // If it is closed, reading says so.
	return c.Conn.Read(buffer)
}

// Write also extends the read that has been waiting since the connection fell idle.
func (c impatientConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.silence))
	return c.Conn.Write(data)
}
