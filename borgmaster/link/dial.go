package link

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
)

const connectTimeout = 5 * time.Second

// dial returns a connection that is cheap enough to hold by the thousand: TLS
// has its own read buffer, and fixed windows need no probing of the bandwidth.
func dial(keyring *identity.Keyring, name, keyID, address string) (*grpc.ClientConn, error) {
	const window = 256 << 10
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(keyring.ToMachine(name, keyID))),
		grpc.WithNoProxy(),
		grpc.WithReadBufferSize(0),
		grpc.WithWriteBufferSize(4<<10),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(4*window),
		grpc.WithIdleTimeout(0),
		grpc.WithDisableRetry(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageSize)),
	)
}

// CallBack asks the machine that holds a key to describe itself at an address.
func CallBack(ctx context.Context, keyring *identity.Keyring, who identity.Identity, address string) (*cell.MachineInfo, error) {
	connection, err := dial(keyring, who.Name, who.KeyID, address)
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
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
