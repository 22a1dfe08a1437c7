package borgmaster

import (
	"crypto/tls"
	"net"
	"syscall"

	"google.golang.org/grpc/credentials"

	"borgcell/borgmaster/throttle"
	"borgcell/cell/identity"
)

// lobby bounds a port's connections. They leave most of the process's open files to the stores and the polls, which cannot do without.
func (l *limits) lobby(listener net.Listener) net.Listener {
	share := uint64(lobbySize + userConnections)
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		share = max(files.Cur/8, 1)
	}
	return throttle.NewLobby(listener, int(min(lobbySize, share)), int(min(userConnections, share)), l.refused)
}

// vouch lets a connection out of its lobby, if its finished handshake showed a certificate.
func vouch(connection net.Conn, state tls.ConnectionState) {
	if waiting := throttle.ConnAt(connection.LocalAddr()); waiting != nil && len(state.VerifiedChains) > 0 {
		waiting.Vouch(accountOf(identity.Of(state.VerifiedChains[0][0])))
	}
}

// vouchingCredentials is TLS for a gRPC server behind a lobby.
type vouchingCredentials struct {
	credentials.TransportCredentials
}

func (c vouchingCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	connection, info, err := c.TransportCredentials.ServerHandshake(raw)
	if secured, ok := info.(credentials.TLSInfo); ok && err == nil {
		vouch(raw, secured.State)
	}
	return connection, info, err
}

// vouchingListener is TLS for any other server behind a lobby.
type vouchingListener struct {
	net.Listener
	config *tls.Config
}

func (l vouchingListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	connection := tls.Server(raw, l.config)
	go func() { // The server's own handshake joins this one, and its deadline ends both.
		if connection.Handshake() == nil {
			vouch(raw, connection.ConnectionState())
		}
	}()
	return connection, nil
}
