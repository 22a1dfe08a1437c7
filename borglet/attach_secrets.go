package borglet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"borgcell/borglet/keeper"
	"borgcell/borglet/secrets"
	"borgcell/cell"
	"borgcell/cell/api"
)

// attachSecrets needs a master only for a placement's first launch.
func (p *preparer) attachSecrets(ctx context.Context, at *attachments, placement *cell.Placement, launch *api.Launch, note func(string)) *cell.Exit {
	spec, user := launch.Version.Spec, p.host.userOf(launch)
	if len(spec.Secrets) == 0 {
		return nil
	}
	kept, err := p.folder.secrets.Open(placement.Id)
	if err != nil {
		return failedToPrepare(err)
	}
	values, err := readSecrets(kept, spec)
	if err != nil {
		if failure := p.fetchSecrets(ctx, kept, placement.Id, note); failure != nil {
			return failure
		}
		if values, err = readSecrets(kept, spec); err != nil {
			return failedToPrepare(err)
		}
	}
	at.env = map[string]string{}
	for _, use := range spec.Secrets {
		if use.File != "" {
			if err := os.Chown(kept.Path(use.Name), user.UID, user.GID); err != nil {
				return failedToPrepare(err)
			}
			at.link(use.File, kept.Path(use.Name))
		}
		if use.Env != "" {
			// As the shell's $(cat FILE) does, since most values come from echo or an editor.
			if at.env[use.Env] = strings.TrimRight(string(values[use.Name]), "\r\n"); strings.Contains(at.env[use.Env], "\x00") {
				return cannotLaunch(fmt.Sprintf("the secret %q holds a NUL byte, which a variable cannot: give it as a file", use.Name))
			}
		}
	}
	if len(at.links) > 0 {
		at.views = append(at.views, keeper.View{Path: string(kept), ReadOnly: true})
	}
	return nil
}

func readSecrets(kept secrets.Folder, spec *cell.JobSpec) (values map[string][]byte, err error) {
	values = map[string][]byte{}
	for _, use := range spec.Secrets {
		if values[use.Name], err = os.ReadFile(kept.Path(use.Name)); err != nil {
			return nil, err
		}
	}
	return values, nil
}

func (p *preparer) fetchSecrets(ctx context.Context, kept secrets.Folder, placement uint64, note func(string)) *cell.Exit {
	return askMasters(ctx, "secrets", note, func(ctx context.Context) error {
		reply, err := p.masters.FetchSecrets(ctx, &api.FetchSecretsRequest{PlacementId: placement})
		for name, value := range reply.GetValues() {
			err = cmp.Or(err, kept.Write(name, value))
		}
		return err
	})
}

// fetchLogin is for one pull. The machine does not keep the value, so a pull after `secret set` has the new one.
func (p *preparer) fetchLogin(ctx context.Context, placement uint64, use *cell.SecretUse, note func(string)) (login []byte, err error) {
	if use == nil {
		return nil, nil
	}
	if failure := askMasters(ctx, "image_secret", note, func(ctx context.Context) error {
		reply, err := p.masters.FetchSecrets(ctx, &api.FetchSecretsRequest{PlacementId: placement, ImageLogin: true})
		login = reply.GetValues()[use.Name]
		return err
	}); failure != nil {
		return nil, cmp.Or(ctx.Err(), errors.New(failure.Reason))
	}
	return login, nil
}
