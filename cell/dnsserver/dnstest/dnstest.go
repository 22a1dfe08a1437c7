// Package dnstest gives tests name servers of their own, on loopback.
package dnstest

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"

	"borgcell/cell/dnsserver"
)

// Serve answers until the test ends, and returns its address.
func Serve(t testing.TB, answer dnsserver.Answerer) string {
	t.Helper()
	sockets, err := dnsserver.Listen("127.0.0.1:0")
	for tries := 0; err != nil && tries < 100; tries++ {
		sockets, err = dnsserver.Listen("127.0.0.1:0")
	}
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan error)
	go func() { stopped <- sockets.Serve(ctx, answer) }()
	t.Cleanup(func() {
		stop()
		if err := <-stopped; err != nil {
			t.Error(err)
		}
	})
	return sockets.TCP.Addr().String()
}

// Knowing returns a server that knows one name, by its IPv4 addresses.
func Knowing(name string, addresses ...string) dnsserver.Answerer {
	return func(query dnsserver.Query) *dns.Msg {
		reply, question := new(dns.Msg).SetReply(query.Msg), query.Question[0]
		if reply.RecursionAvailable = true; question.Name != name {
			reply.Rcode = dns.RcodeNameError
		} else if question.Qtype == dns.TypeA {
			for _, address := range addresses {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.ParseIP(address)})
			}
		}
		return reply
	}
}

// Ask returns a server's reply over "udp" or "tcp".
func Ask(t testing.TB, network, server string, query *dns.Msg) *dns.Msg {
	t.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(query, server)
	if err != nil {
		t.Fatalf("asking for %v: %v", query.Question, err)
	}
	return reply
}
