// Package client connects to a cell's masters.
package client

import (
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"borgcell/cell/api"
	"borgcell/cell/identity"
)

// Dial returns a connection to whichever of the masters answers. It connects on first use.
func Dial(masters []string, config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	var known resolver.State
	for _, address := range masters {
		known.Addresses = append(known.Addresses, resolver.Address{Addr: address})
	}
	addresses := manual.NewBuilderWithScheme("borgcell")
	addresses.InitialState(known)
	return grpc.NewClient("borgcell:///"+identity.MasterServerName, append([]grpc.DialOption{
		grpc.WithResolvers(addresses),
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 3 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: api.KeepaliveInterval, Timeout: api.KeepaliveTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageSize)),
	}, options...)...)
}
