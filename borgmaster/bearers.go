package borgmaster

import (
	"context"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"borgcell/cell/identity"
	"borgcell/state"
)

// bearerToken returns the token in the value of an Authorization header.
func bearerToken(authorization string) (string, bool) {
	scheme, token, _ := strings.Cut(authorization, " ")
	return token, strings.EqualFold(scheme, "Bearer")
}

// bearerOf returns whom an Authorization header speaks for. The guard then decides whether they still count.
func (r *replica) bearerOf(ctx context.Context, authorization string) (identity.Identity, error) {
	text, isBearer := bearerToken(authorization)
	if !isBearer {
		return identity.Identity{}, status.Error(codes.Unauthenticated, "write the header as `Authorization: Bearer TOKEN`")
	}
	var token *state.Token
	_, err := identity.ParseToken(text)
	look := func(c *state.Cell) { token, err = c.CheckToken(text, state.APIToken, time.Now()) }
	if err == nil {
		if r.view.Read(look); err != nil { // It may be newer than this view.
			if err := r.barrier(ctx); err != nil {
				return identity.Identity{}, err
			}
			r.view.Read(look)
		}
	}
	if err != nil {
		return identity.Identity{}, status.Error(codes.Unauthenticated, status.Convert(err).Message())
	}
	return token.Bearer(), nil
}

// connectHTTP goes by a request's token, or else its certificate, and never by a cookie.
func (m *Master) connectHTTP(r *http.Request) (_ grpc.ClientConnInterface, known bool, err error) {
	who := certifiedCaller(r)
	if authorization := r.Header.Get("Authorization"); authorization != "" {
		who, err = m.replica.Load().bearerOf(r.Context(), authorization)
	}
	return actingConnection{m.inProcess.connection, who, r.RemoteAddr}, who.Kind == identity.User || who.Kind == identity.Task, err
}

type bearerKey struct{}

// withBearer has callerOf return the user whose token is in a gRPC call's metadata, if one is.
func (m *Master) withBearer(ctx context.Context) (context.Context, error) {
	values := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(values) == 0 {
		return ctx, nil
	}
	who, err := m.replica.Load().bearerOf(ctx, values[0])
	return context.WithValue(ctx, bearerKey{}, who), err
}

func (m *Master) identifyUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	ctx, err := m.withBearer(ctx)
	if err != nil {
		return nil, err
	}
	return handler(ctx, request)
}

func (m *Master) identifyStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, err := m.withBearer(stream.Context())
	if err != nil {
		return err
	}
	return handler(server, guardedStream{stream, ctx})
}
