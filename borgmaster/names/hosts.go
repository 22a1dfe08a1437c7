package names

import (
	"context"
	"net/netip"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	hostsKept = 1 << 17
	// What a name resolves to is asked again after a while, and a failure sooner.
	hostRefresh, hostRetry = 30 * time.Second, time.Second
	lookupTimeout          = 2 * time.Second
)

// Lookup resolves a host name, as net.Resolver's LookupNetIP does.
type Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)

// hosts knows the addresses of the machines that advertise a name. Only the first query for one waits.
type hosts struct {
	lookup Lookup
	known  *lru.Cache[string, *host]
}

type host struct {
	// tried is closed after the first look-up.
	tried chan struct{}

	mu        sync.Mutex
	addresses []netip.Addr
	due       time.Time
}

func newHosts(lookup Lookup) *hosts {
	known, _ := lru.New[string, *host](hostsKept) // The size is positive.
	return &hosts{lookup: lookup, known: known}
}

// resolve returns the addresses of each name, which are none if it cannot be resolved.
func (h *hosts) resolve(names []string) [][]netip.Addr {
	addresses, pending := make([][]netip.Addr, len(names)), map[int]*host{}
	for i, name := range names {
		if address, err := netip.ParseAddr(name); err == nil {
			addresses[i] = []netip.Addr{address.Unmap()}
		} else {
			pending[i] = h.refresh(name)
		}
	}
	for i, entry := range pending {
		<-entry.tried
		entry.mu.Lock()
		addresses[i] = entry.addresses
		entry.mu.Unlock()
	}
	return addresses
}

func (h *hosts) refresh(name string) *host {
	entry, ok := h.known.Get(name)
	if !ok {
		entry = &host{tried: make(chan struct{})}
		h.known.Add(name, entry)
	}
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if first := entry.due.IsZero(); time.Now().After(entry.due) {
		entry.due = time.Now().Add(hostRefresh)
		go func() {
			if h.lookUp(name, entry); first {
				close(entry.tried)
			}
		}()
	}
	return entry
}

// lookUp keeps the last known addresses if it fails.
func (h *hosts) lookUp(name string, entry *host) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	addresses, err := h.lookup(ctx, "ip", name)
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if err != nil {
		entry.due = time.Now().Add(hostRetry)
		return
	}
	entry.addresses = nil
	for _, address := range addresses {
		entry.addresses = append(entry.addresses, address.Unmap())
	}
}
