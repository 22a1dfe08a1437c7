package borgmaster

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

var defaultTTL = map[string]time.Duration{
	state.APIToken: 30 * cell.Day, state.MachineToken: cell.Day, state.MasterToken: time.Hour, state.MetricsToken: 365 * cell.Day,
}

func (userAPI) CreateToken(ctx context.Context, request *api.CreateTokenRequest) (*api.CreateTokenReply, error) {
	c := callOf(ctx)
	ttl, known := defaultTTL[request.Kind]
	if !known {
		return nil, status.Errorf(codes.InvalidArgument, "%q is not a kind of token: the kinds are api, machine, master and metrics", request.Kind)
	}
	user, lifetime := "", cmp.Or(request.Ttl, durationpb.New(ttl))
	if request.Kind == state.APIToken {
		user = c.who.Name
	}
	return c.createToken(ctx, request.RequestId, request.Kind, user, lifetime, func(tx *state.Tx) error {
		return tx.CheckNewToken(c.who, request.Kind, lifetime.AsDuration())
	})
}

// createToken makes a token in the same commit as what first does.
func (c call) createToken(ctx context.Context, requestID, kind, user string, ttl *durationpb.Duration, first func(*state.Tx) error) (*api.CreateTokenReply, error) {
	if ttl.AsDuration() <= 0 {
		return nil, status.Error(codes.InvalidArgument, "a token's time to live must be more than zero")
	}
	token := identity.DeriveToken(c.folder.authority, c.addresses(), strings.Join([]string{c.who.Name, kind, user, cmp.Or(requestID, rand.Text())}, "/"))
	token.Incarnation = c.folder.settings.Incarnation
	reply := &api.CreateTokenReply{}
	err := c.write(ctx, requestID, reply, func(tx *state.Tx) error {
		err := first(tx)
		reply.Status = views.Token(tx.CreateToken(token, kind, user, ttl.AsDuration()))
		return err
	})
	reply.Token = token.String() // Only now, so that the secret is not in the receipt.
	return reply, err
}

func (userAPI) RevokeToken(ctx context.Context, request *api.RevokeTokenRequest) (*api.RevokeTokenReply, error) {
	c, reply := callOf(ctx), &api.RevokeTokenReply{}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error { return tx.RevokeTokenFor(c.who.Name, request.Id) })
}

func (userAPI) ListTokens(request *api.ListRequest, stream api.Master_ListTokensServer) error {
	user := callOf(stream.Context()).who.Name
	return list(stream.Context(), func(view *state.Cell) ([]*api.TokenStatus, error) {
		unspent := slices.DeleteFunc(view.Tokens(), func(token *state.Token) bool { return token.SpentOn != "" || !view.MayManage(user, token) })
		return named("token with the id", request.Name, unspent, (*state.Token).GetId, views.Token)
	}, func(page []*api.TokenStatus) error { return stream.Send(&api.TokenPage{Tokens: page}) })
}
