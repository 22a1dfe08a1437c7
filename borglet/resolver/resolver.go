// Package resolver answers the DNS queries of a machine's tasks: names of the cell from its masters, and
// all others from the host's own name servers. It runs in the keeper, so that it outlives the borglet.
package resolver

import (
	"errors"
	"log"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/miekg/dns"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"borgcell/cell/dnsserver"
)

const (
	// freshFor spares the masters a task that resolves a name for every request, and adds little to how late it hears of a change.
	freshFor = 200 * time.Millisecond
	// patience is how long a query waits for the masters when there is an earlier answer to give.
	patience = 300 * time.Millisecond

	masterTimeout, hostTimeout = 500 * time.Millisecond, 1500 * time.Millisecond
	answersKept                = 16384
	// inFlight bounds the sockets that tasks can make the keeper hold, for each kind of name.
	inFlight = 256
)

// Resolver is safe for concurrent use.
type Resolver struct {
	masters, host servers
	known         *lru.Cache[dns.Question, known]
	asking        singleflight.Group
	// cutOff is set while the last attempt reached no master.
	cutOff atomic.Bool
}

// known is the masters' last answer to a question. It is never changed.
type known struct {
	*dns.Msg
	at time.Time
}

// New returns a resolver that has nobody to ask yet.
func New() *Resolver {
	r := &Resolver{
		masters: servers{timeout: masterTimeout, turns: semaphore.NewWeighted(inFlight)},
		host:    servers{timeout: hostTimeout, ordered: true, turns: semaphore.NewWeighted(inFlight)},
	}
	r.known, _ = lru.New[dns.Question, known](answersKept) // The size is positive.
	r.masters.preferred.Store(rand.Uint32N(1 << 16))       // So that machines spread over the masters.
	return r
}

// SetServers names, as HOST:PORT, the masters' name servers and the host's.
func (r *Resolver) SetServers(masters, host []string) {
	r.masters.addresses.Store(&masters)
	r.host.addresses.Store(&host)
}

// Answer is a dnsserver.Answerer.
func (r *Resolver) Answer(query dnsserver.Query) *dns.Msg {
	var reply *dns.Msg
	var err error
	question := query.Question[0]
	if question.Name = strings.ToLower(question.Name); dns.IsSubDomain(dnsserver.Domain, question.Name) {
		reply, err = r.fromCell(question)
	}
	switch {
	case err == nil && (reply == nil || reply.Rcode == dns.RcodeRefused): // The host may know of other cells.
		reply, err = r.host.exchange(query.Msg, query.TCP, func(reply *dns.Msg) bool {
			return reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused && reply.Rcode != dns.RcodeNotImplemented
		})
	case err == nil:
		reply.SetRcode(query.Msg, reply.Rcode)
		reply.RecursionAvailable = true
		rand.Shuffle(len(reply.Answer), func(a, b int) { reply.Answer[a], reply.Answer[b] = reply.Answer[b], reply.Answer[a] })
	}
	if errors.Is(err, errBusy) {
		return nil // The client tries again, as for any lost query.
	} else if err != nil {
		return new(dns.Msg).SetRcode(query.Msg, dns.RcodeServerFailure)
	}
	return reply
}

// fromCell returns a message that the caller may change.
func (r *Resolver) fromCell(question dns.Question) (*dns.Msg, error) {
	last, isKnown := r.known.Get(question)
	if isKnown && time.Since(last.at) < freshFor {
		return last.Copy(), nil
	}
	var impatient <-chan time.Time
	if isKnown && r.cutOff.Load() {
		impatient = time.After(0)
	} else if isKnown {
		impatient = time.After(patience)
	}
	select {
	case result := <-r.asking.DoChan(question.String(), func() (any, error) { return r.askMasters(question) }):
		if result.Err == nil {
			return result.Val.(*dns.Msg).Copy(), nil
		} else if !isKnown {
			return nil, result.Err
		}
	case <-impatient:
	}
	reply := last.Copy()
	dnsserver.MarkStale(reply)
	return reply, nil
}

// askMasters takes the word of a master that has no leader only if no other answers.
func (r *Resolver) askMasters(question dns.Question) (*dns.Msg, error) {
	query := (&dns.Msg{MsgHdr: dns.MsgHdr{Id: dns.Id()}, Question: []dns.Question{question}}).SetEdns0(dnsserver.MaxDatagram, false)
	current := func(reply *dns.Msg) bool { return reply.Rcode != dns.RcodeServerFailure && !dnsserver.Stale(reply) }
	reply, err := r.masters.exchange(query, false, current)
	if err == nil && reply.Truncated {
		reply, err = r.masters.exchange(query, true, current)
	}
	if cutOff := err != nil; !errors.Is(err, errBusy) && r.cutOff.Swap(cutOff) != cutOff && cutOff {
		log.Printf("no master answers on its port for DNS, so tasks get only the last known addresses: %v", err)
	}
	switch {
	case err != nil:
	case reply.Rcode == dns.RcodeServerFailure:
		err = errors.New("the masters do not know")
	case reply.Rcode == dns.RcodeSuccess:
		r.known.Add(question, known{reply, time.Now()})
	default: // Names that do not exist are not kept, or asking for enough of them would push out those that do.
		r.known.Remove(question)
	}
	return reply, err
}
