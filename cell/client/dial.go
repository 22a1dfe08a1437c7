// Package client connects to a cell's masters.
package client

import (
	"crypto/tls"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver/manual"

	"borgcell/cell/api"
	"borgcell/cell/identity"
)

// Conn is a connection to whichever of a cell's masters answers. It learns of others
// from their answers, and after UNAVAILABLE from one makes its next call to another.
type Conn struct {
	*grpc.ClientConn
	resolver *manual.Resolver

	mu sync.Mutex
	// masters is in the order in which they are tried.
	masters []string
	// shunned is left out until another has answered or failed.
	shunned string
	learned func(masters []string)
	// dialled leads from where a connection ends to the address that was dialled, which may be a name.
	dialled map[string]string
}

// Patient is for a caller that makes many connections at once, whose handshakes wait for each other.
var Patient = connectWithin(time.Minute)

func connectWithin(timeout time.Duration) grpc.DialOption {
	return grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
		MinConnectTimeout: timeout,
	})
}

// Dial connects on first use.
func Dial(masters []string, config *tls.Config, options ...grpc.DialOption) (*Conn, error) {
	c := &Conn{masters: slices.Clone(masters), dialled: map[string]string{}}
	return c, c.dial(config, append(options, grpc.WithContextDialer(c.connect), grpc.WithChainUnaryInterceptor(repeatWhileBusy, c.watchUnary), grpc.WithStreamInterceptor(c.watchStream)))
}

// DialOne is Dial for one master, and never another.
func DialOne(master string, config *tls.Config) (*Conn, error) {
	c := &Conn{masters: []string{master}}
	return c, c.dial(config, nil)
}

func (c *Conn) dial(config *tls.Config, options []grpc.DialOption) (err error) {
	c.resolver = manual.NewBuilderWithScheme("borgcell")
	c.resolver.InitialState(c.candidates())
	c.ClientConn, err = grpc.NewClient("borgcell:///"+identity.MasterServerName, append([]grpc.DialOption{
		grpc.WithResolvers(c.resolver),
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		connectWithin(3 * time.Second),
		grpc.WithStaticStreamWindowSize(api.Window),
		grpc.WithStaticConnWindowSize(api.Window),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: api.KeepaliveInterval, Timeout: api.KeepaliveTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageSize)),
	}, options...)...)
	return err
}
