package names

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"borgcell/cell"
	"borgcell/cell/dnsserver"
)

const (
	// ttl is in seconds, and holds for negative answers too. A stop's delay has to outlast it.
	ttl = 1
	// mostAnswers bounds an answer over TCP. A larger job gives a random run of its tasks.
	mostAnswers = 1000
	// No address record takes fewer bytes, and no SRV record fewer than this and the zone's name.
	leastAddressSize, leastServiceSize = 16, 24
)

// Source is where a zone's answers come from. It is asked for each query.
type Source func() (index *Index, stale bool)

// Zone answers for CELL.borg.
type Zone struct {
	name   string
	source Source
	hosts  *hosts
}

// NewZone returns the zone of a cell.
func NewZone(cellName string, source Source, lookup Lookup) *Zone {
	return &Zone{name: cellName + "." + dnsserver.Domain, source: source, hosts: newHosts(lookup)}
}

// Answer is a dnsserver.Answerer.
func (z *Zone) Answer(query dnsserver.Query) *dns.Msg {
	reply, question := new(dns.Msg).SetReply(query.Msg), query.Question[0]
	below, inZone := strings.CutSuffix("."+strings.ToLower(question.Name), "."+z.name)
	if !inZone || question.Qclass != dns.ClassINET || question.Qtype == dns.TypeAXFR || question.Qtype == dns.TypeIXFR {
		return reply.SetRcode(query.Msg, dns.RcodeRefused)
	}
	index, stale := z.source()
	reply.Authoritative = true
	switch s, ok := parseSubject(strings.Split(below, ".")[1:]); {
	case !ok:
		reply.Rcode = dns.RcodeNameError
	case s.Job != "":
		z.answerTasks(reply, index, s, query.Room)
	case s.Owner != "" && !index.hasOwner(s.Owner):
		reply.Rcode = dns.RcodeNameError
	case s.Owner == "" && question.Qtype == dns.TypeSOA:
		reply.Answer = []dns.RR{z.authority()}
	}
	if len(reply.Answer) == 0 && reply.Rcode != dns.RcodeServerFailure {
		reply.Ns = []dns.RR{z.authority()}
	}
	if stale {
		dnsserver.MarkStale(reply)
	}
	return reply
}

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

// authority tells caches how long to keep a negative answer. Nothing copies the zone, so its other numbers mean nothing.
func (z *Zone) authority() dns.RR {
	return &dns.SOA{Hdr: header(z.name, dns.TypeSOA), Ns: z.name, Mbox: "hostmaster." + z.name, Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: ttl}
}

// answerTasks gathers one record more than there is room for, so that a reply that leaves any out is marked as truncated.
func (z *Zone) answerTasks(reply *dns.Msg, index *Index, s subject, room int) {
	var found []*cell.Endpoint
	switch kind := reply.Question[0].Qtype; {
	case (kind == dns.TypeA || kind == dns.TypeAAAA || kind == dns.TypeANY) && !s.service:
		found = shuffled(index.findHosts(s))
		z.addAddresses(reply, found, min(room/leastAddressSize+1, mostAnswers))
	case kind == dns.TypeSRV && (s.port != "" || !s.service):
		found = shuffled(index.find(s, min(room/(leastServiceSize+len(z.name))+1, mostAnswers)))
		z.addServices(reply, s, found)
	default:
		found = index.find(s, 1)
	}
	if len(found) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
}

// shuffled spreads the clients that only ever take the first answer.
func shuffled(endpoints []*cell.Endpoint) []*cell.Endpoint {
	rand.Shuffle(len(endpoints), func(a, b int) { endpoints[a], endpoints[b] = endpoints[b], endpoints[a] })
	return endpoints
}

func (z *Zone) addressesOf(endpoints []*cell.Endpoint) [][]netip.Addr {
	names := make([]string, len(endpoints))
	for i, e := range endpoints {
		names[i] = e.Host
	}
	return z.hosts.resolve(names)
}

func (z *Zone) addAddresses(reply *dns.Msg, endpoints []*cell.Endpoint, most int) {
	question, given := reply.Question[0], map[netip.Addr]bool{}
	addresses := slices.Concat(z.addressesOf(endpoints)...)
	if len(addresses) == 0 && len(endpoints) > 0 { // Not to know is not to know of none.
		reply.Rcode = dns.RcodeServerFailure
	}
	for _, address := range addresses {
		if wanted := question.Qtype == dns.TypeANY || address.Is4() == (question.Qtype == dns.TypeA); wanted && !given[address] && len(given) < most {
			reply.Answer, given[address] = append(reply.Answer, addressRecord(question.Name, address)), true
		}
	}
}

func addressRecord(name string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: address.AsSlice()}
}

func (z *Zone) addServices(reply *dns.Msg, s subject, endpoints []*cell.Endpoint) {
	for i, addresses := range z.addressesOf(endpoints) {
		port, ok := endpoints[i].Port(s.port)
		if !ok {
			continue
		}
		target := s.taskName(endpoints[i].Index, z.name)
		reply.Answer = append(reply.Answer, &dns.SRV{Hdr: header(reply.Question[0].Name, dns.TypeSRV), Priority: 1, Weight: 1, Port: uint16(port), Target: target})
		for _, address := range addresses {
			reply.Extra = append(reply.Extra, addressRecord(target, address))
		}
	}
}
