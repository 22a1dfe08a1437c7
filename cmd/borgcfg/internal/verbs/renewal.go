package verbs

import (
	"context"
	"time"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/cmd/internal/exit"
)

// renewalGrace is the most that a renewal holds up a command that has done its own work.
const renewalGrace = 250 * time.Millisecond

func checkNotExpired(path string, keyring *identity.Keyring) error {
	end := keyring.Certificate().NotAfter
	if time.Now().Before(end) {
		return nil
	}
	return exit.Errorf(exit.Refused, "your credentials in %s expired on %s.\n"+
		"Have an admin run `borgcfg user add %s`, and run `borgcfg login` here with the token that it prints. Your role and jobs stay as they are.\n"+
		"If no admin can, `borgmaster admin-token --dir FOLDER` on a master's machine prints a token that logs one in",
		path, end.Format(time.DateOnly), keyring.Self.Name)
}

// renewInPassing renews credentials that are due while the command runs. It says nothing: there
// are months to go, and the next command tries again. The process must call finish, unless nil, before it exits.
func renewInPassing(master api.MasterClient, path, key string, keyring *identity.Keyring) (finish func()) {
	if !identity.RenewalDue(keyring.Certificate().NotAfter) || !client.MayUpdate(path) {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = client.Renew(ctx, master, path, key, keyring)
	}()
	return func() {
		time.AfterFunc(renewalGrace, cancel)
		<-done
	}
}
