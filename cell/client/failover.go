package client

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
)

// SetMasters replaces the addresses. A connection to one that stays is kept.
func (c *Conn) SetMasters(masters []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.masters, c.shunned = slices.Clone(masters), ""
	c.resolver.UpdateState(c.candidates())
}

// OnLearn has learned called whenever the set of addresses changes by a master's word.
func (c *Conn) OnLearn(learned func(masters []string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.learned = learned
}

func (c *Conn) candidates() (known resolver.State) {
	for _, address := range without(c.masters, c.shunned) {
		known.Addresses = append(known.Addresses, resolver.Address{Addr: address})
	}
	return known
}

func without(addresses []string, unwanted string) []string {
	return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return address == unwanted })
}

func (c *Conn) connect(ctx context.Context, address string) (net.Conn, error) {
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.dialled[connection.RemoteAddr().String()] = address
	}
	return connection, err
}

// observe takes the outcome of a call, which may have reached no master.
func (c *Conn) observe(from *peer.Peer, header metadata.MD, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var address string
	if from != nil && from.Addr != nil {
		address = c.dialled[from.Addr.String()]
	}
	masters, shunned := c.masters, ""
	switch named := header[api.MastersHeader]; {
	case status.Code(err) == codes.Unavailable && len(masters) > 1 && slices.Contains(masters, address):
		masters, shunned = append(without(masters, address), address), address
	case len(named) > 0 && address != "":
		// The address that works stays, though the master may not know itself by it, as behind a tunnel.
		named = append([]string{address}, without(named, address)...)
		if !slices.Equal(slices.Sorted(slices.Values(named)), slices.Sorted(slices.Values(masters))) {
			if masters = named; c.learned != nil {
				c.learned(slices.Clone(masters))
			}
		}
	}
	if shunned != c.shunned || !slices.Equal(masters, c.masters) {
		c.masters, c.shunned = masters, shunned
		c.resolver.UpdateState(c.candidates())
	}
}

func (c *Conn) watchUnary(ctx context.Context, method string, request, reply any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	var from peer.Peer
	var header metadata.MD
	err := invoke(ctx, method, request, reply, connection, append(slices.Clip(options), grpc.Peer(&from), grpc.Header(&header))...)
	c.observe(&from, header, err)
	return err
}

func (c *Conn) watchStream(ctx context.Context, kind *grpc.StreamDesc, connection *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, kind, connection, method, options...)
	if err != nil {
		c.observe(nil, nil, err)
		return nil, err
	}
	return &watchedStream{ClientStream: stream, conn: c}, nil
}

type watchedStream struct {
	grpc.ClientStream
	conn  *Conn
	heard bool
}

func (s *watchedStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	if !s.heard || err != nil && !errors.Is(err, io.EOF) {
		var header metadata.MD
		if !s.heard { // Later on it is old news.
			header, _ = s.Header()
		}
		from, _ := peer.FromContext(s.Context())
		s.conn.observe(from, header, err)
		s.heard = true
	}
	return err
}
