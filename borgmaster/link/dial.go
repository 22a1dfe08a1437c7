package link

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
)

const connectTimeout = 5 * time.Second

// connection is a gRPC client on one socket, and ends with it.
type connection struct {
	*grpc.ClientConn
	socket net.Conn
}

func (c connection) Close() error {
	_ = c.socket.Close() // gRPC closes it too, if it came to use it.
	return c.ClientConn.Close()
}

// dial returns a connection that is cheap enough to hold by the thousand: TLS has its own read buffer, and
// fixed windows need no probing of the bandwidth. The socket comes first, so that a machine that is off costs only that.
func dial(ctx context.Context, keyring *identity.Keyring, name, keyID, address string) (connection, error) {
	const window = 256 << 10
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return connection{}, cmp.Or(context.Cause(ctx), err)
	}
	var used atomic.Bool
	client, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return socket, nil
		}),
		grpc.WithTransportCredentials(credentials.NewTLS(keyring.ToMachine(name, keyID))),
		grpc.WithReadBufferSize(0),
		grpc.WithWriteBufferSize(4<<10),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(4*window),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageSize)),
	)
	if err != nil {
		return connection{}, errors.Join(err, socket.Close())
	}
	return connection{client, socket}, nil
}

// CallBack asks the machine that holds a key to describe itself at an address.
func CallBack(ctx context.Context, keyring *identity.Keyring, who identity.Identity, address string) (*cell.MachineInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	connection, err := dial(ctx, keyring, who.Name, who.KeyID, address)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	return api.NewBorgletClient(connection).Describe(ctx, &api.DescribeMachineRequest{})
}

// Cause returns the end of gRPC's chain of wrapped errors, which is the part that people can act on.
func Cause(err error) string {
	message := status.Convert(err).Message()
	if _, cause, ok := strings.Cut(message, `desc = "transport: `); ok {
		return strings.TrimSuffix(strings.TrimPrefix(cause, "Error while dialing: "), `"`)
	}
	return message
}
