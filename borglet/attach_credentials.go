package borglet

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"borgcell/borglet/keeper"
	"borgcell/borglet/secrets"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
)

const (
	// credentialsFile lies among a task's secrets, none of whose names starts with a dot.
	credentialsFile     = ".credentials.json"
	credentialsInterval = time.Minute
)

// issuer gets credentials for the tasks whose jobs ask for them. Their keys never leave the machine's memory.
type issuer struct {
	masters api.EnrolmentClient
	// reach returns how the machine itself reaches its cell, with no certificate or key.
	reach func() identity.Credentials
}

func (b *Borglet) issuer() issuer {
	return issuer{api.NewEnrolmentClient(b.masters), func() identity.Credentials {
		b.amending.Lock()
		defer b.amending.Unlock()
		return identity.Credentials{Cell: b.enrolment.Cell, CA: b.enrolment.CA, Masters: b.masterAddresses(b.enrolment.Masters)}
	}}
}

func (i issuer) issue(ctx context.Context, kept secrets.Folder, placement uint64, uid, gid int) error {
	key, err := identity.NewKey()
	if err != nil {
		return err
	}
	reply, err := i.masters.CertifyTask(ctx, &api.CertifyTaskRequest{PlacementId: placement, PublicKey: key.Public})
	if err != nil {
		return err
	}
	credentials := i.reach()
	credentials.Certificate, credentials.Key = reply.Certificate, key.PEM
	return kept.WriteFor(credentialsFile, credentials.JSON(), uid, gid)
}

// attachCredentials needs a master only for a placement's first launch.
func (p *preparer) attachCredentials(ctx context.Context, at *attachments, placement *cell.Placement, launch *api.Launch, note func(string)) *cell.Exit {
	spec, user := launch.Version.Spec, p.host.userOf(launch)
	if !spec.Credentials {
		return nil
	}
	kept, err := p.folder.secrets.Open(placement.Id)
	if err != nil {
		return failedToPrepare(err)
	}
	if path := kept.Path(credentialsFile); os.Chown(path, user.UID, user.GID) != nil {
		if failure := askMasters(ctx, "credentials", note, func(ctx context.Context) error {
			return p.host.issuer.issue(ctx, kept, placement.Id, user.UID, user.GID)
		}); failure != nil {
			return failure
		}
	}
	if at.env == nil {
		at.env = map[string]string{}
	}
	if view := (keeper.View{Path: string(kept), ReadOnly: true}); !slices.Contains(at.views, view) {
		at.views = append(at.views, view)
	}
	at.env[client.ConfigVariable] = kept.Path(credentialsFile)
	if self, err := os.Executable(); err == nil && spec.Image == nil && spec.Env["PATH"] == "" { // borgcfg is usually beside the borglet.
		at.env["PATH"] = taskPath(p.host.path+":"+filepath.Dir(self), p.host.root)
	}
	return nil
}

// keepCurrent replaces the credentials that are due for renewal, or name other masters than the machine now knows.
func (i issuer) keepCurrent(ctx context.Context, store secrets.Store, log *slog.Logger) {
	for ok := true; ok; ok = sleep(ctx, credentialsInterval) {
		for placement, kept := range store.All() {
			if err := i.renew(ctx, kept, placement); err != nil && ctx.Err() == nil {
				log.Warn("could not renew a task's credentials", "placement", placement, "error", err)
			}
		}
	}
}

func (i issuer) renew(ctx context.Context, kept secrets.Folder, placement uint64) error {
	file, err := os.Stat(kept.Path(credentialsFile))
	if err != nil {
		return nil // The task has only secrets.
	}
	if file.Size() <= cell.MaxSecretSize && i.current(kept) { // The file is the task's, which may have done anything to it.
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	owner := file.Sys().(*syscall.Stat_t)
	return i.issue(ctx, kept, placement, int(owner.Uid), int(owner.Gid))
}

func (i issuer) current(kept secrets.Folder) bool {
	credentials, err := identity.LoadCredentials(kept.Path(credentialsFile))
	if err != nil || !slices.Equal(credentials.Masters, i.reach().Masters) {
		return false
	}
	keyring, err := credentials.Keyring()
	return err == nil && !identity.RenewalDue(keyring.Certificate().NotAfter)
}
