package borglet

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"borgcell/borglet/keeper"
	"borgcell/borglet/resolver"
	"borgcell/cell/api"
)

// ResolverOff, as a Config's ResolvConf, leaves tasks with the host's name servers alone.
const ResolverOff = "off"

// ParseResolvConf reads a Config's ResolvConf.
func ParseResolvConf(text string) (string, error) {
	if text == ResolverOff {
		return text, nil
	}
	conf, err := os.ReadFile(text)
	if err != nil {
		return "", err
	} else if len(resolver.NameServers(string(conf))) == 0 {
		return "", fmt.Errorf("%s has no line such as `nameserver 192.0.2.53`", text)
	}
	return filepath.Abs(text)
}

// tellResolver passes the masters' addresses on to the resolver, which is the keeper's.
func (b *Borglet) tellResolver(masters []string) error {
	naming := keeper.Naming{HostConf: cmp.Or(b.config.ResolvConf, resolver.ResolvConf)}
	if naming.HostConf == ResolverOff {
		naming.HostConf, naming.Off = resolver.ResolvConf, true
	}
	for _, address := range b.masterAddresses(masters) {
		naming.Masters = append(naming.Masters, api.ShiftPort(address, api.DNSPortOffset))
	}
	return b.folder.SetNaming(naming)
}

// admitNoResolver says, in the machine's description, if the keeper has none.
func (a *agent) admitNoResolver() {
	if why := a.keeper.NoResolver; why != "" {
		info := a.board.Info() // Nobody has been shown it yet.
		info.Unenforced = append(info.Unenforced, validText("the cell's names do not resolve inside tasks: "+why))
		a.log.Warn("the cell's names do not resolve inside this machine's tasks; templates do work", "because", why)
	}
}
