package borgmaster

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"

	"borgcell/cell/api"
	"borgcell/cell/dnsserver"
)

// A master's other ports follow its gRPC port by this much.
const httpPort, peerPort = 1, 2

// listeners is the gRPC port and those that follow it.
type listeners struct {
	grpc, http, peer net.Listener
	dns              *dnsserver.Sockets
	// listen is the address that was asked for, with the port that was chosen.
	listen string
	// advertised is where others reach the gRPC port, and host its first half.
	advertised, host string
}

// splitAddress reads HOST:PORT, of which either may be left out.
func splitAddress(address string, defaultPort int) (host string, port int, err error) {
	if !strings.Contains(address, ":") && strings.Trim(address, "0123456789") != "" || address == "" {
		return address, defaultPort, nil
	}
	if bare := strings.Trim(address, "[]"); net.ParseIP(bare) != nil {
		return bare, defaultPort, nil
	}
	host, portText, err := net.SplitHostPort(address)
	if err == nil {
		port, err = strconv.Atoi(portText)
	}
	if err != nil || port < 0 || port > 65535-api.DNSPortOffset {
		return "", 0, fmt.Errorf("%q is not an address: write HOST:PORT", address)
	}
	return host, port, nil
}

// CheckAddress reports what is wrong with a Config's Listen or Advertise.
func CheckAddress(address string) error {
	_, _, err := splitAddress(address, 0)
	return err
}

func listen(address, advertise string) (*listeners, error) {
	host, port, err := splitAddress(address, api.MasterPort)
	if err != nil {
		return nil, err
	}
	l := &listeners{}
	// When the kernel chooses the first port, the next may happen to be taken.
	for tries := 0; l.dns == nil; tries++ {
		if err := l.open(host, port); err != nil && (port != 0 || tries == 100) {
			return nil, err
		}
	}
	bound := l.grpc.Addr().(*net.TCPAddr)
	l.listen = net.JoinHostPort(host, strconv.Itoa(bound.Port))
	if l.advertised, err = advertisedAddress(host, bound.Port, advertise); err != nil {
		l.close()
		return nil, err
	}
	l.host, _, _ = net.SplitHostPort(l.advertised)
	return l, nil
}

// advertisedAddress fills in what advertise leaves out from where the master listens.
func advertisedAddress(host string, port int, advertise string) (string, error) {
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = outwardHost()
	}
	advertisedHost, port, err := splitAddress(advertise, port)
	return net.JoinHostPort(cmp.Or(advertisedHost, host), strconv.Itoa(port)), err
}

func (l *listeners) open(host string, port int) error {
	for _, listener := range []*net.Listener{&l.grpc, &l.http, &l.peer} {
		opened, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			l.close()
			return err
		}
		*listener, port = opened, opened.Addr().(*net.TCPAddr).Port+1
	}
	var err error
	if l.dns, err = dnsserver.Listen(net.JoinHostPort(host, strconv.Itoa(port))); err != nil {
		l.close()
		return fmt.Errorf("the port for DNS, %d above that of --listen: %w", api.DNSPortOffset, err)
	}
	return nil
}

func (l *listeners) close() {
	for _, listener := range []net.Listener{l.grpc, l.http, l.peer} {
		if listener != nil {
			_ = listener.Close() // A server may have closed it.
		}
	}
	if l.dns != nil {
		l.dns.Close()
	}
}

// outwardHost returns the first address by which other machines could reach this one.
func outwardHost() string {
	addresses, _ := net.InterfaceAddrs() // With none, loopback is all there is.
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	return "127.0.0.1"
}
