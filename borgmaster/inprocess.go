package borgmaster

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/test/bufconn"

	"borgcell/cell/api"
	"borgcell/cell/identity"
)

// inProcessWindow is how much of a stream may wait for a slow reader.
const inProcessWindow = 256 << 10

// inProcess is a second way into the master's gRPC server, which only this process can take.
// Calls that come by it meet the same interceptors as any, and are believed about whom they speak for.
type inProcess struct {
	listener   *bufconn.Listener
	connection *grpc.ClientConn
}

func (m *Master) openInProcess() (err error) {
	m.inProcess.listener = bufconn.Listen(inProcessWindow)
	m.inProcess.connection, err = grpc.NewClient("passthrough:///in-process",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return m.inProcess.listener.DialContext(ctx) }),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(inProcessWindow), grpc.WithStaticConnWindowSize(api.Window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageSize)))
	if err == nil {
		m.closers = append(m.closers, m.inProcess.connection.Close)
	}
	return err
}

// connectionAs reaches this master's own API as somebody whom the caller has authenticated. It costs nothing to make.
// The guard decides each call, and ends a stream with its caller's rights. For the holder of a token, see state.Token.Bearer.
func (m *Master) connectionAs(who identity.Identity) grpc.ClientConnInterface {
	return actingConnection{m.inProcess.connection, who, m.inProcess.connection.Target()}
}

type actingConnection struct {
	connection *grpc.ClientConn
	who        identity.Identity
	origin     string
}

func (c actingConnection) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return c.connection.Invoke(c.acting(ctx), method, request, reply, options...)
}

func (c actingConnection) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.connection.NewStream(c.acting(ctx), stream, method, options...)
}

func (c actingConnection) acting(ctx context.Context) context.Context {
	return metadata.NewOutgoingContext(ctx, speakingFor(c.who, c.origin))
}

// serverCredentials is TLS on every connection but those from this process.
type serverCredentials struct {
	credentials.TransportCredentials
	inProcess net.Addr
}

func (p inProcess) credentials(config *tls.Config) grpc.ServerOption {
	return grpc.Creds(serverCredentials{vouchingCredentials{credentials.NewTLS(config)}, p.listener.Addr()})
}

func (c serverCredentials) ServerHandshake(connection net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if connection.LocalAddr() == c.inProcess {
		return connection, inProcessInfo{}, nil
	}
	return c.TransportCredentials.ServerHandshake(connection)
}

type inProcessInfo struct{}

func (inProcessInfo) AuthType() string { return "in-process" }

func isInProcess(ctx context.Context) bool {
	from, _ := peer.FromContext(ctx) // Every call has one.
	_, is := from.AuthInfo.(inProcessInfo)
	return is
}
