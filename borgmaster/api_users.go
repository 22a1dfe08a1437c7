package borgmaster

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

const defaultLoginTTL = 7 * cell.Day

func (userAPI) AddUser(ctx context.Context, request *api.AddUserRequest) (*api.CreateTokenReply, error) {
	return callOf(ctx).createToken(ctx, request.RequestId, state.LoginToken, request.Name, cmp.Or(request.Ttl, durationpb.New(defaultLoginTTL)),
		func(tx *state.Tx) error { return tx.AddUser(request.Name, request.Role) })
}

func (userAPI) Login(ctx context.Context, request *api.LoginRequest) (*api.LoginReply, error) {
	c := callOf(ctx)
	// Strangers get no turn in the commit loop, and a key that cannot be certified spends no token.
	var token *state.Token
	if _, err := c.read(ctx, func(view *state.Cell) (err error) {
		token, err = view.CheckToken(request.Token, state.LoginToken, time.Now())
		return err
	}); err != nil {
		return nil, err
	}
	certificate, err := c.folder.authority.Certify(identity.User, token.User, request.PublicKey)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	reply := &api.LoginReply{Certificate: certificate, Ca: c.folder.authority.PEM(), Cell: c.Cell()}
	return reply, c.do(ctx, token.User, func(tx *state.Tx) error {
		user, err := tx.Login(request.Token, identity.KeyID(request.PublicKey))
		if err == nil {
			reply.User = views.User(tx.Cell, user, tx.Teams())
		}
		return err
	})
}

func changeUser(ctx context.Context, requestID, name string, change func(*state.Tx) error) (*api.UserStatus, error) {
	reply := &api.UserStatus{}
	return reply, callOf(ctx).write(ctx, requestID, reply, func(tx *state.Tx) error {
		if err := change(tx); err != nil {
			return err
		}
		user, err := tx.FindUser(name)
		if err == nil {
			proto.Merge(reply, views.User(tx.Cell, user, tx.Teams()))
		}
		return err
	})
}

func (userAPI) RevokeUser(ctx context.Context, request *api.RevokeUserRequest) (*api.UserStatus, error) {
	return changeUser(ctx, request.RequestId, request.Name, func(tx *state.Tx) error { return tx.RevokeUser(request.Name) })
}

func (userAPI) SetRole(ctx context.Context, request *api.SetRoleRequest) (*api.UserStatus, error) {
	return changeUser(ctx, request.RequestId, request.Name, func(tx *state.Tx) error { return tx.SetRole(request.Name, request.Role) })
}

func (userAPI) SetTeam(ctx context.Context, request *api.SetTeamRequest) (*api.TeamStatus, error) {
	reply := &api.TeamStatus{}
	return reply, callOf(ctx).write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		err := tx.SetTeam(request)
		if err == nil {
			proto.Merge(reply, views.Team(tx.Cell, tx.Owner(request.Name)))
		}
		return err
	})
}

func (userAPI) MapOwner(ctx context.Context, request *api.MapOwnerRequest) (*api.MapOwnerReply, error) {
	reply := &api.MapOwnerReply{}
	return reply, callOf(ctx).write(ctx, request.RequestId, reply, func(tx *state.Tx) error { return tx.MapOwner(request.Owner, request.Unix) })
}

func (userAPI) ListUsers(request *api.ListRequest, stream api.Master_ListUsersServer) error {
	return list(stream.Context(), func(view *state.Cell) ([]*api.UserStatus, error) {
		teams := view.Teams()
		return named("user", request.Name, view.Users(), (*state.User).GetName, func(user *state.User) *api.UserStatus { return views.User(view, user, teams) })
	}, func(page []*api.UserStatus) error { return stream.Send(&api.UserPage{Users: page}) })
}

func (userAPI) ListTeams(request *api.ListRequest, stream api.Master_ListTeamsServer) error {
	return list(stream.Context(), func(view *state.Cell) ([]*api.TeamStatus, error) {
		return named("team", request.Name, view.Teams(), (*state.Owner).GetName, func(team *state.Owner) *api.TeamStatus { return views.Team(view, team) })
	}, func(page []*api.TeamStatus) error { return stream.Send(&api.TeamPage{Teams: page}) })
}
