// Package relay brings the masters' web UI to a browser on this computer, which does not know the cell's CA.
package relay

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
	"time"

	"borgcell/cell/identity"
)

const connectPatience = 3 * time.Second

// Masters reaches their HTTP ports. It checks their certificates, and shows none:
// anything on this computer can reach the relay, and must not act as the user.
type Masters struct {
	addresses []string
	transport *http.Transport
	// current is the one that answered last.
	current atomic.Int64
}

// To takes the HTTP addresses of a cell's masters.
func To(addresses []string, keyring *identity.Keyring) *Masters {
	config := keyring.ToMaster()
	config.GetClientCertificate = nil
	return &Masters{addresses: addresses, transport: &http.Transport{
		TLSClientConfig: config, DialContext: (&net.Dialer{Timeout: connectPatience}).DialContext, TLSHandshakeTimeout: connectPatience,
		DisableCompression: true, ForceAttemptHTTP2: true, HTTP2: &http.HTTP2Config{SendPingTimeout: connectPatience, PingTimeout: connectPatience},
	}}
}

// Find returns a master that answers, and the SHA-256 fingerprint of its certificate.
func (m *Masters) Find(ctx context.Context) (address string, fingerprint [sha256.Size]byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/healthz", nil)
	if err != nil {
		return "", fingerprint, err
	}
	response, err := m.RoundTrip(request)
	if err != nil {
		return "", fingerprint, err
	}
	return response.Request.URL.Host, sha256.Sum256(response.TLS.PeerCertificates[0].Raw), response.Body.Close()
}

// RoundTrip goes on to the next master if one is down or cut off. No request of the UI has a body.
func (m *Masters) RoundTrip(request *http.Request) (response *http.Response, err error) {
	err = errors.New("the cell names no master")
	first := int(m.current.Load())
	for tried := range m.addresses {
		n := (first + tried) % len(m.addresses)
		attempt := request.Clone(request.Context())
		attempt.URL.Scheme, attempt.URL.Host, attempt.Body, attempt.ContentLength = "https", m.addresses[n], nil, 0
		if response, err = m.transport.RoundTrip(attempt); err != nil {
			continue
		}
		if response.StatusCode != http.StatusServiceUnavailable || tried == len(m.addresses)-1 {
			m.current.Store(int64(n))
			break
		}
		_ = response.Body.Close() // It has nothing more to say.
	}
	return response, err
}

// Serve passes on what comes to a listener on loopback, for as long as ctx lasts. It calls last before it gives up the port.
func (m *Masters) Serve(ctx context.Context, listener net.Listener, last func()) error {
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: &httputil.ReverseProxy{
		Rewrite: func(*httputil.ProxyRequest) {}, Transport: m, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) {
			http.Error(w, "no master answers", http.StatusBadGateway)
		},
	}}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		last()
		return server.Close()
	}
}
