package borgmaster

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

const (
	// operatorName is the actor in events. No user can have it.
	operatorName  = "(operator)"
	adminTokenTTL = time.Hour
)

// OperatorCredentials returns credentials for api.Recovery at the master that runs in a folder. It changes nothing there.
func OperatorCredentials(dir string) (*identity.Credentials, error) {
	f := &folder{dir: dir}
	if err := f.load(Config{}); err != nil {
		return nil, err
	}
	if f.authority == nil {
		return nil, fmt.Errorf("%s is not a master's folder: it has no %s", dir, settingsFile)
	}
	host, port, err := net.SplitHostPort(f.settings.Listen)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", f.path(settingsFile), err)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	credentials, err := f.authority.Issue(identity.Operator, operatorName)
	if err != nil {
		return nil, err
	}
	credentials.Cell, credentials.Masters = f.settings.Cell, []string{net.JoinHostPort(host, port)}
	return credentials, nil
}

// recoveryAPI serves api.Recovery.
type recoveryAPI struct{ api.UnsafeRecoveryServer }

func (recoveryAPI) InviteAdmin(ctx context.Context, request *api.InviteAdminRequest) (*api.CreateTokenReply, error) {
	return callOf(ctx).createToken(ctx, request.RequestId, state.LoginToken, request.Name, durationpb.New(adminTokenTTL),
		func(tx *state.Tx) error { return tx.AddUser(request.Name, state.Admin) })
}
