package borgmaster

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/identity"
)

func adminOf(t *testing.T, m *Master) identity.Identity {
	credentials, err := identity.LoadCredentials(m.AdminFile())
	check(t, err)
	keyring, err := credentials.Keyring()
	check(t, err)
	return keyring.Self
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Fatalf("got %v, and wanted %v", err, want)
	}
}

func startFollower(t *testing.T, leader *Master) *Master {
	invitation, err := api.NewMasterClient(leader.connectionAs(adminOf(t, leader))).CreateToken(t.Context(), &api.CreateTokenRequest{Kind: "master"})
	check(t, err)
	follower, err := Start(t.Context(), Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Join: invitation.Token, Logger: leader.log})
	check(t, err)
	t.Cleanup(func() { check(t, follower.Close()) })
	return follower
}

func addUser(t *testing.T, m *Master, name string) identity.Identity {
	added, err := api.NewMasterClient(m.connectionAs(adminOf(t, m))).AddUser(t.Context(), &api.AddUserRequest{Name: name})
	check(t, err)
	key, err := identity.NewKey()
	check(t, err)
	_, err = api.NewMasterClient(m.connectionAs(identity.Identity{})).Login(t.Context(), &api.LoginRequest{Token: added.Token, PublicKey: key.Public})
	check(t, err)
	return identity.Identity{Kind: identity.User, Name: name, KeyID: identity.KeyID(key.Public)}
}

func TestTheInProcessConnectionHasTheRightsOfItsUserWhileTheyLast(t *testing.T) {
	leader, ctx := startMaster(t), t.Context()
	follower := startFollower(t, leader)
	_, err := api.NewMasterClient(follower.connectionAs(identity.Identity{})).Describe(ctx, &api.DescribeRequest{})
	wantCode(t, err, codes.Unauthenticated)

	asAdmin, asAnn := api.NewMasterClient(follower.connectionAs(adminOf(t, leader))), api.NewMasterClient(follower.connectionAs(addUser(t, leader, "ann")))
	_, err = asAnn.AddUser(ctx, &api.AddUserRequest{Name: "bob"})
	wantCode(t, err, codes.PermissionDenied)
	watch, err := asAnn.WatchJobs(ctx, &api.WatchJobsRequest{})
	check(t, err)
	_, err = watch.Recv()
	check(t, err)
	_, err = asAdmin.RevokeUser(ctx, &api.RevokeUserRequest{Name: "ann"})
	check(t, err)
	_, err = watch.Recv()
	wantCode(t, err, codes.Unauthenticated)
}
