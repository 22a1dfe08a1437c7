package borgmaster

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

var defaultTTL = map[string]time.Duration{state.MachineToken: cell.Day, state.MetricsToken: 365 * cell.Day}

func (userAPI) Describe(ctx context.Context, _ *api.DescribeRequest) (*api.DescribeReply, error) {
	c := callOf(ctx)
	reply := &api.DescribeReply{User: c.who.Name, Masters: []*api.MasterStatus{{Address: c.Address(), HttpAddress: c.HTTPAddress(), Leader: true}}}
	_, err := c.read(ctx, func(view *state.Cell) error {
		reply.Cell = view.Meta().Name
		return nil
	})
	return reply, err
}

func (userAPI) CreateToken(ctx context.Context, request *api.CreateTokenRequest) (*api.CreateTokenReply, error) {
	c := callOf(ctx)
	ttl, known := defaultTTL[request.Kind]
	if !known {
		return nil, status.Errorf(codes.InvalidArgument, "%q is not a kind of token: the kinds are machine and metrics", request.Kind)
	}
	if request.Ttl != nil {
		if ttl = request.Ttl.AsDuration(); ttl <= 0 {
			return nil, status.Error(codes.InvalidArgument, "a token's time to live must be more than zero")
		}
	}
	token := identity.DeriveToken(c.folder.authority, []string{c.Address()}, c.who.Name+"/"+cmp.Or(request.RequestId, rand.Text()))
	reply := &api.CreateTokenReply{}
	err := c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		reply.Status = views.Token(tx.CreateToken(token, request.Kind, ttl))
		return nil
	})
	reply.Token = token.String() // Only now, so that the secret is not in the receipt.
	return reply, err
}

func (userAPI) RevokeToken(ctx context.Context, request *api.RevokeTokenRequest) (*api.RevokeTokenReply, error) {
	reply := &api.RevokeTokenReply{}
	return reply, callOf(ctx).write(ctx, request.RequestId, reply, func(tx *state.Tx) error { return tx.RevokeToken(request.Id) })
}

func (userAPI) ListTokens(request *api.ListRequest, stream api.Master_ListTokensServer) error {
	ctx := stream.Context()
	var tokens []*api.TokenStatus
	_, err := callOf(ctx).read(ctx, func(view *state.Cell) error {
		for _, token := range view.Tokens() {
			if request.Name == "" || request.Name == token.Id {
				tokens = append(tokens, views.Token(token))
			}
		}
		if request.Name != "" && tokens == nil {
			return status.Errorf(codes.NotFound, "there is no token with the id %q", request.Name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return sendPages(tokens, func(page []*api.TokenStatus) error { return stream.Send(&api.TokenPage{Tokens: page}) })
}
