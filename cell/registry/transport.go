package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

var errPlainHTTP = errors.New("only a registry on loopback may do without TLS")

// guardedTransport keeps logins and images off the network in the clear. The library would send them so to any private address.
type guardedTransport struct {
	*http.Transport
	// distrust is set once a certificate has been refused, which is no reason to try without.
	distrust atomic.Pointer[tls.CertificateVerificationError]
}

func newTransport(silence time.Duration) http.RoundTripper {
	dialer := net.Dialer{Timeout: silence}
	return &guardedTransport{Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return impatientConn{conn, silence}, nil
		},
	}}
}

func (t *guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if host := request.URL.Hostname(); request.URL.Scheme != "https" && !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback() {
		return nil, errPlainHTTP
	}
	if distrust := t.distrust.Load(); distrust != nil {
		return nil, distrust
	}
	reply, err := t.Transport.RoundTrip(request)
	if distrust, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		t.distrust.Store(distrust)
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
