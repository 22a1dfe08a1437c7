package borgmaster

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

func (userAPI) CreateLink(ctx context.Context, request *api.CreateLinkRequest) (*api.CreateLinkReply, error) {
	c := callOf(ctx)
	if c.who.Kind != identity.User || state.IsBearer(c.who) { // The session could outlast them.
		return nil, status.Error(codes.PermissionDenied, "a login link needs a user's certificate: a task's or a token will not do")
	}
	token := identity.DeriveToken(c.folder.authority, nil, c.who.Name+"/"+state.LinkToken+"/"+cmp.Or(request.RequestId, rand.Text()))
	reply := &api.CreateLinkReply{}
	err := c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		link := tx.CreateLink(token, c.who.Name)
		reply.Id, reply.Expires = link.Id, timestamppb.New(time.UnixMilli(link.ExpiresMs))
		return nil
	})
	reply.Secret = state.LinkSecret(token) // Only now, so that it is not in the receipt.
	return reply, err
}

func (userAPI) OpenSession(ctx context.Context, request *api.OpenSessionRequest) (*api.OpenSessionReply, error) {
	c := callOf(ctx)
	// Strangers get no turn in the commit loop.
	var link *state.Token
	if _, err := c.read(ctx, func(view *state.Cell) (err error) {
		link, _, err = view.CheckLink(request.Link, request.Key, time.Now())
		return err
	}); err != nil {
		return nil, err
	}
	reply := &api.OpenSessionReply{}
	return reply, c.do(ctx, link.User, func(tx *state.Tx) (err error) {
		reply.Session, err = tx.OpenSession(request.Link, request.Key)
		return err
	})
}

func (userAPI) EndSession(ctx context.Context, request *api.EndSessionRequest) (*api.EndSessionReply, error) {
	c, reply := callOf(ctx), &api.EndSessionReply{}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		tx.EndSession(request.Id, c.who.Name)
		return nil
	})
}
