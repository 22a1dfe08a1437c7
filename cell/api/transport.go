// Package api holds the gRPC services of masters and borglets.
package api

import (
	"cmp"
	"crypto/tls"
	"net"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
)

// Default ports. A master's ports for HTTP, for etcd's peers and for DNS follow its gRPC port.
const (
	MasterPort  = 7700
	BorgletPort = 7710
)

// DNSPortOffset is how far a master's port for DNS is above its gRPC port.
const DNSPortOffset = 3

// ShiftPort returns the address of a neighbouring port, for an address that has been checked.
func ShiftPort(address string, by int) string {
	host, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	return net.JoinHostPort(host, strconv.Itoa(number+by))
}

// MastersHeader is the metadata in which a master that is in touch with the cell names the addresses of all.
const MastersHeader = "borg-masters"

// The messages of UNAVAILABLE from a master that is running.
const (
	NoMajority     = "it has no majority: too many of its masters are down or cut off"
	CatchingUp     = "the master there is catching up with the others"
	ChangingLeader = "it is changing its leading master"
)

// Superseded is a borglet's refusal of the masters from before a restore.
const Superseded = "it obeys a cell that was restored from this one: stop these masters for good"

// Window is the flow control of calls to a master. A fixed one spares each call the ping that would size it.
const Window = 4 << 20

// MaxMessageSize bounds every message in either direction.
const MaxMessageSize = 32 << 20

// A client pings a silent connection after the interval, and gives it up after the timeout.
const (
	KeepaliveInterval = 10 * time.Second
	KeepaliveTimeout  = 10 * time.Second
)

// NewServer returns a gRPC server with the settings that Borgcell's clients count on.
func NewServer(config *tls.Config, options ...grpc.ServerOption) *grpc.Server {
	return grpc.NewServer(append([]grpc.ServerOption{
		grpc.Creds(credentials.NewTLS(config)),
		grpc.MaxRecvMsgSize(MaxMessageSize),
		grpc.ConnectionTimeout(20 * time.Second),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: KeepaliveInterval / 2, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 2 * KeepaliveTimeout}),
		grpc.WaitForHandlers(true),
	}, options...)...)
}

// Compare orders two positions. Nil is the earliest.
func (p *Position) Compare(other *Position) int {
	return cmp.Or(
		cmp.Compare(p.GetIncarnation(), other.GetIncarnation()),
		cmp.Compare(p.GetEpoch(), other.GetEpoch()),
		cmp.Compare(p.GetSequence(), other.GetSequence()),
	)
}
