package borgmaster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"borgcell/cell/api"
)

// listeners is the gRPC port and the HTTP port that follows it.
type listeners struct {
	grpc, http net.Listener
	// listen is the address that was asked for, with the port that was chosen.
	listen string
	// host and port are where others reach the gRPC port.
	host string
	port int
}

// splitAddress reads HOST:PORT, of which either may be left out.
func splitAddress(address string, defaultPort int) (host string, port int, err error) {
	if !strings.Contains(address, ":") && strings.Trim(address, "0123456789") != "" || address == "" {
		return address, defaultPort, nil
	}
	host, portText, err := net.SplitHostPort(address)
	if err == nil {
		port, err = strconv.Atoi(portText)
	}
	if err != nil || port < 0 || port > 65534 {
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
	// When the kernel chooses the first port, the second may happen to be taken.
	for tries := 0; l.http == nil; tries++ {
		if err := l.open(host, port); err != nil && (port != 0 || tries == 100) {
			return nil, err
		}
	}
	bound := l.grpc.Addr().(*net.TCPAddr)
	l.listen = net.JoinHostPort(host, strconv.Itoa(bound.Port))
	if l.host, l.port, err = splitAddress(advertise, bound.Port); err != nil {
		return nil, errors.Join(err, l.close())
	}
	if bound.IP.IsUnspecified() {
		host = outwardHost()
	}
	l.host = cmp.Or(l.host, host)
	return l, nil
}

func (l *listeners) open(host string, port int) error {
	first, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	second, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(first.Addr().(*net.TCPAddr).Port+1)))
	if err != nil {
		return errors.Join(err, first.Close())
	}
	l.grpc, l.http = first, second
	return nil
}

func (l *listeners) close() error { return errors.Join(l.grpc.Close(), l.http.Close()) }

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
