package resolver

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
)

// The files in which programs find out how to resolve names.
const (
	ResolvConf = "/etc/resolv.conf"
	NSSwitch   = "/etc/nsswitch.conf"
)

// Port is the only one that a C library will ask.
const Port = 53

// NameServers returns, as HOST:PORT, those of a resolv.conf. One may be written with a port.
func NameServers(conf string) (servers []string) {
	for line := range strings.Lines(conf) {
		if fields := strings.Fields(line); len(fields) < 2 || fields[0] != "nameserver" {
			continue
		} else if address, err := netip.ParseAddr(fields[1]); err == nil {
			servers = append(servers, netip.AddrPortFrom(address, Port).String())
		} else if _, err := netip.ParseAddrPort(fields[1]); err == nil {
			servers = append(servers, fields[1])
		}
	}
	return servers
}

// TasksConf returns the host's resolv.conf with one name server in place of its own. Keeping those
// as a fallback would not do: musl asks all at once, and takes the first to say that a name does not exist.
func TasksConf(hostConf string, server netip.Addr) string {
	var conf strings.Builder
	fmt.Fprintf(&conf, "nameserver %s\n", server)
	for line := range strings.Lines(hostConf) {
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] != "nameserver" && !strings.ContainsAny(fields[0][:1], "#;") {
			fmt.Fprintln(&conf, strings.TrimSpace(line))
		}
	}
	return conf.String()
}

var (
	hostsLine = regexp.MustCompile(`(?m)^hosts:.*$`)
	resolved  = regexp.MustCompile(`\bresolve\b([ \t]*\[[^\]]*\])?`)
)

// TasksSwitch returns the host's nsswitch.conf with DNS in place of systemd-resolved, which glibc would ask
// without reading resolv.conf. It is still asked for other names, being the host's name server.
func TasksSwitch(hostSwitch string) string {
	return hostsLine.ReplaceAllStringFunc(hostSwitch, func(line string) string { return resolved.ReplaceAllString(line, "dns [!UNAVAIL=return]") })
}
