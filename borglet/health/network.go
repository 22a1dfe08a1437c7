package health

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"syscall"

	"borgcell/cell"
)

const (
	maxRedirects = 10
	// mostRead bounds a reply's header, and how much of its body is read.
	mostRead = 64 * cell.KiB
)

// Port is a task's port. Probes connect to nothing else.
type Port struct {
	Number uint16
	// Hosts are addresses of this machine, in the order in which they are tried.
	Hosts []netip.Addr
}

// OwnHosts returns the loopback addresses, and the host of an advertised address if it is truly this machine's.
func OwnHosts(advertised string) []netip.Addr {
	hosts := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	address, err := netip.ParseAddrPort(advertised)
	if err != nil || slices.Contains(hosts, address.Addr()) {
		return hosts
	}
	own, _ := net.InterfaceAddrs() // Without them there is still loopback.
	if address.Addr().IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == address.Addr()
	}) {
		hosts = append(hosts, address.Addr())
	}
	return hosts
}

func (p Port) dial(ctx context.Context) (net.Conn, error) {
	var first error
	for _, host := range p.Hosts {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(host, p.Number).String())
		if err == nil {
			return connection, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// TCP returns a probe that passes if the port takes a connection.
func TCP(port Port) Probe {
	return func(ctx context.Context) error {
		connection, err := port.dial(ctx)
		if err != nil {
			return port.explain(err)
		}
		connection.Close()
		return nil
	}
}

// HTTP returns a probe that makes the check's request, on a new connection each time.
func HTTP(check *cell.HealthCheck, port Port) Probe {
	client := &http.Client{
		Transport: &http.Transport{
			// The transport detaches a dial from its request, so that has a bound of its own.
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				ctx, cancel := context.WithTimeout(ctx, check.Timeout.AsDuration())
				defer cancel()
				return port.dial(ctx)
			},
			TLSClientConfig:        &tls.Config{InsecureSkipVerify: true}, // Its certificate is for its clients, not for loopback.
			TLSHandshakeTimeout:    check.Timeout.AsDuration(),
			DisableKeepAlives:      true,
			DisableCompression:     true,
			MaxResponseHeaderBytes: mostRead,
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			if len(earlier) > maxRedirects || passes(check, next.Response.StatusCode) || !port.serves(next.URL, earlier[0]) {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	scheme := "http"
	if check.Tls {
		scheme = "https"
	}
	target := fmt.Sprintf("%s://localhost:%d%s", scheme, port.Number, check.Path)
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
		if err != nil {
			return errors.New("its path is not valid")
		}
		request.Header.Set("User-Agent", "borglet-health")
		for name, value := range check.Headers {
			request.Header.Set(name, value)
		}
		request.Host = request.Header.Get("Host")
		reply, err := client.Do(request)
		if err != nil {
			return port.explain(err)
		}
		defer reply.Body.Close()
		if passes(check, reply.StatusCode) {
			// Hanging up on a server that is still writing fills its log with errors.
			_, _ = io.CopyN(io.Discard, reply.Body, min(max(reply.ContentLength, 0), mostRead))
			return nil
		}
		saw := fmt.Sprint("answered ", reply.StatusCode)
		if text := http.StatusText(reply.StatusCode); text != "" {
			saw += " " + text
		}
		if to, err := reply.Location(); err == nil && reply.StatusCode/100 == 3 {
			if saw += ", a redirect"; port.serves(to, request) {
				saw += " that leads to no page"
			} else {
				saw += " away from the task's own port, which is not followed"
			}
		}
		return errors.New(saw)
	}
}

func passes(check *cell.HealthCheck, status int) bool {
	return slices.Contains(check.Statuses, uint32(status)) || len(check.Statuses) == 0 && status/100 == 2
}

// serves reports whether a redirect means the same server as the first request did.
func (p Port) serves(to *url.URL, first *http.Request) bool {
	host, _ := netip.ParseAddr(to.Hostname())
	here := to.Hostname() == "localhost" || slices.Contains(p.Hosts, host)
	return to.Scheme == first.URL.Scheme && (here && to.Port() == strconv.Itoa(int(p.Number)) || first.Host != "" && to.Host == first.Host)
}

// explain puts an error in words of its own, since those of net/http quote what the task sent.
func (p Port) explain(err error) error {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	errno, fromKernel := errors.AsType[syscall.Errno](err)
	switch {
	case errno == syscall.EMFILE, errno == syscall.ENFILE, errno == syscall.EADDRNOTAVAIL:
		return fmt.Errorf("%w: %w", ErrUndecided, errno)
	case errno == syscall.ECONNREFUSED:
		return fmt.Errorf("nothing listens on port %d", p.Number)
	case errno == syscall.ECONNRESET, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("port %d hung up without an answer", p.Number)
	case fromKernel:
		return fmt.Errorf("port %d: %w", p.Number, errno)
	case notTLS, errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("port %d does not speak TLS", p.Number)
	}
	return fmt.Errorf("port %d did not answer in HTTP", p.Number)
}
