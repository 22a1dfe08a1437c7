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

func TestTheInProcessConnectionHasTheRightsOfItsUserWhileTheyLast(t *testing.T) {
	leader, ctx := startMaster(t), t.Context()
	admin := adminOf(t, leader)
	invitation, err := api.NewMasterClient(leader.connectionAs(admin)).CreateToken(ctx, &api.CreateTokenRequest{Kind: "master"})
	check(t, err)
	follower, err := Start(ctx, Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Join: invitation.Token, Logger: leader.log})
	check(t, err)
	defer follower.Close()

	asAdmin := api.NewMasterClient(follower.connectionAs(admin))
	added, err := asAdmin.AddUser(ctx, &api.AddUserRequest{Name: "ann"})
	check(t, err)
	asNobody := api.NewMasterClient(follower.connectionAs(identity.Identity{}))
	_, err = asNobody.Describe(ctx, &api.DescribeRequest{})
	wantCode(t, err, codes.Unauthenticated)
	key := leader.keyring.Certificate().RawSubjectPublicKeyInfo
	_, err = asNobody.Login(ctx, &api.LoginRequest{Token: added.Token, PublicKey: key})
	check(t, err)

	asAnn := api.NewMasterClient(follower.connectionAs(identity.Identity{Kind: identity.User, Name: "ann", KeyID: identity.KeyID(key)}))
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
