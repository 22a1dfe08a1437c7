package registry

import (
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
	"syscall"

	"borgcell/cell"
)

// A user names the registry, and the registry names where to log in and where its blobs are. The daemons make
// the requests from inside the operator's network, so none of those addresses is taken on trust.

const (
	maxRedirects = 10
	// maxDocumentSize bounds every reply but a blob. It is the size of manifest that the OCI specification has registries accept.
	maxDocumentSize = 4 * cell.MiB
)

// refusal is a request that is not made.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errPlainHTTP   refusal = "only a registry on loopback may do without TLS"
	errLoopback    refusal = "only a registry on loopback may send the cell on to loopback"
	errNotRegistry refusal = "it leads to an address that is link-local, multicast or a cloud's metadata service"
	errRedirects   refusal = "it redirects without end"
)

// metadataServices has those of AWS, Google, Alibaba and Azure that are not link-local.
var metadataServices = []netip.Addr{
	netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"),
	netip.MustParseAddr("100.100.100.200"), netip.MustParseAddr("168.63.129.16"),
}

// addressOf returns the zero address for a name.
func addressOf(host string) netip.Addr {
	address, _ := netip.ParseAddr(host)
	return address.Unmap().WithZone("")
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || addressOf(host).IsLoopback()
}

func checkAddress(address netip.Addr) error {
	if address.IsLinkLocalUnicast() || address.IsMulticast() || address.IsUnspecified() || slices.Contains(metadataServices, address) {
		return errNotRegistry
	}
	return nil
}

// checkDial sees what a name has resolved to.
func checkDial(_, target string, _ syscall.RawConn) error {
	resolved, err := netip.ParseAddrPort(target)
	if err != nil {
		return err
	}
	return checkAddress(addressOf(resolved.Addr().String()))
}

// checkRequest sees each request before a proxy does. A name that resolves to loopback
// passes, as a machine's own often does: under TLS only that name's server gets the request.
func checkRequest(request *http.Request, registryOnLoopback bool) error {
	redirects := 0
	for cause := request.Response; cause != nil; cause = cause.Request.Response {
		redirects++
	}
	switch host := request.URL.Hostname(); {
	case redirects > maxRedirects:
		return errRedirects
	case checkAddress(addressOf(host)) != nil:
		return errNotRegistry
	case isLoopback(host) && !registryOnLoopback:
		return errLoopback
	case !isLoopback(host) && request.URL.Scheme != "https":
		return errPlainHTTP
	}
	return nil
}

// isForBlob goes by what was first asked for, since a redirect may lead anywhere.
func isForBlob(request *http.Request) bool {
	for request.Response != nil {
		request = request.Response.Request
	}
	return path.Base(path.Dir(request.URL.Path)) == "blobs"
}
