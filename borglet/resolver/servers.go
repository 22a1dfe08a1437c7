package resolver

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/semaphore"
)

// lastTimeout is for a server after which there is no other to try. It is about as long as clients wait.
const lastTimeout = 5 * time.Second

var (
	errBusy      = errors.New("too many queries are waiting")
	errNoServers = errors.New("there is no name server to ask")
)

// servers are name servers of which any will do.
type servers struct {
	addresses atomic.Pointer[[]string]
	timeout   time.Duration
	turns     *semaphore.Weighted
	// ordered means that they may differ in what they know, so that each query begins with the first.
	ordered bool
	// preferred counts up to the one that is asked first.
	preferred atomic.Uint32
}

// exchange returns the first reply that is good, or else the best that came.
func (s *servers) exchange(query *dns.Msg, tcp bool, good func(*dns.Msg) bool) (reply *dns.Msg, err error) {
	if !s.turns.TryAcquire(1) {
		return nil, errBusy
	}
	defer s.turns.Release(1)
	addresses := s.addresses.Load()
	if addresses == nil || len(*addresses) == 0 {
		return nil, errNoServers
	}
	client := &dns.Client{Net: "udp", Timeout: s.timeout}
	if tcp {
		client.Net = "tcp"
	}
	count, first := uint32(len(*addresses)), s.preferred.Load()
	for at := first; at < first+count; at++ {
		if at == first+count-1 {
			client.Timeout = lastTimeout
		}
		answer, _, failure := client.Exchange(query, (*addresses)[at%count])
		if failure == nil && good(answer) {
			if !s.ordered {
				s.preferred.Store(at % count)
			}
			return answer, nil
		}
		if err = failure; failure == nil && (reply == nil || answer.Rcode != dns.RcodeServerFailure) {
			reply = answer
		}
	}
	if reply != nil {
		return reply, nil
	}
	return nil, err
}
