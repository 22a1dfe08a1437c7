// Package dnsserver is what the masters' name servers and the machines' resolvers have in common: serving
// one address over UDP and TCP, and fitting a reply to what its client can take.
package dnsserver

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"
)

const (
	// Domain is that of all cells.
	Domain = "borg."
	// MaxDatagram is the most that crosses nearly every network unfragmented.
	MaxDatagram = 1232

	// maxConnections keeps clients from using up the files of the process.
	maxConnections = 256
	// backlog is the bytes of queries that may wait in the kernel, as far as it allows.
	backlog = 4 << 20
	// farewell is how long queries in progress hold up the end of serving.
	farewell = 100 * time.Millisecond
)

// Query is a message with one question.
type Query struct {
	*dns.Msg
	TCP bool
	// Room is the size of the largest reply that the client takes.
	Room int
}

// An Answerer returns the reply, of any size, or nil to send none. The reply is then changed.
type Answerer func(Query) *dns.Msg

// Sockets are those of one address.
type Sockets struct {
	UDP *net.UDPConn
	TCP *net.TCPListener
}

// Listen opens both sockets. With port 0, the one that the kernel chooses for TCP may happen to be taken for UDP.
func Listen(address string) (*Sockets, error) {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	udp, err := net.ListenPacket("udp", tcp.Addr().String())
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	s := &Sockets{UDP: udp.(*net.UDPConn), TCP: tcp.(*net.TCPListener)}
	_ = s.UDP.SetReadBuffer(backlog) // The default only drops more of a burst.
	return s, nil
}

// Close may follow Serve, which closes them too.
func (s *Sockets) Close() {
	_, _ = s.UDP.Close(), s.TCP.Close()
}

// Serve answers until ctx ends or a socket fails.
func (s *Sockets) Serve(ctx context.Context, answer Answerer) error {
	defer s.Close()
	group, ctx := errgroup.WithContext(ctx)
	for _, server := range []*dns.Server{{PacketConn: s.UDP, UDPSize: MaxDatagram}, {Listener: netutil.LimitListener(s.TCP, maxConnections)}} {
		server.Handler = answer
		server.NotifyStartedFunc = func() {
			context.AfterFunc(ctx, func() {
				patience, cancel := context.WithTimeout(context.Background(), farewell)
				defer cancel()
				_ = server.ShutdownContext(patience) // It only says that some query was cut off.
			})
		}
		group.Go(server.ActivateAndServe)
	}
	return group.Wait()
}

// ServeDNS makes an Answerer a dns.Handler.
func (answer Answerer) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	_, tcp := w.LocalAddr().(*net.TCPAddr)
	query, options := Query{Msg: request, TCP: tcp, Room: dns.MinMsgSize}, request.IsEdns0()
	if tcp {
		query.Room = dns.MaxMsgSize
	} else if options != nil {
		query.Room = min(max(int(options.UDPSize()), dns.MinMsgSize), MaxDatagram)
	}
	var reply *dns.Msg
	switch {
	case len(request.Question) != 1:
		reply = new(dns.Msg).SetRcodeFormatError(request)
	case request.Opcode != dns.OpcodeQuery:
		reply = new(dns.Msg).SetRcode(request, dns.RcodeNotImplemented)
	case options != nil && options.Version() != 0:
		reply = new(dns.Msg).SetRcode(request, dns.RcodeBadVers)
	default:
		reply = answer(query)
	}
	if reply != nil {
		query.fit(reply)
		_ = w.WriteMsg(reply) // The client has gone, and will ask again.
	}
}

// fit marks a reply as truncated only if it loses answers, and TCP would bring more.
func (q Query) fit(reply *dns.Msg) {
	if q.IsEdns0() == nil {
		reply.Extra = slices.DeleteFunc(reply.Extra, func(record dns.RR) bool { return record.Header().Rrtype == dns.TypeOPT })
	} else if reply.IsEdns0() == nil {
		reply.SetEdns0(MaxDatagram, false)
	}
	answers, truncated := len(reply.Answer), reply.Truncated
	reply.Truncate(q.Room)
	reply.Truncated = !q.TCP && (truncated || len(reply.Answer) < answers)
}

// MarkStale says, as an extended error, that a reply may be out of date.
func MarkStale(reply *dns.Msg) {
	if reply.IsEdns0() == nil {
		reply.SetEdns0(MaxDatagram, false)
	}
	if options := reply.IsEdns0(); !Stale(reply) {
		options.Option = append(options.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeStaleAnswer})
	}
}

// Stale reports whether a reply has been marked so.
func Stale(reply *dns.Msg) bool {
	options := reply.IsEdns0()
	return options != nil && slices.ContainsFunc(options.Option, func(option dns.EDNS0) bool {
		extended, ok := option.(*dns.EDNS0_EDE)
		return ok && extended.InfoCode == dns.ExtendedErrorCodeStaleAnswer
	})
}
