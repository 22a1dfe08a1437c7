package borgmaster

import (
	"context"
	"crypto/subtle"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// secretName returns owner/name, if the caller may act for that owner.
func (c call) secretName(text string) (string, error) {
	name, err := cell.ParseSecretName(text, c.who.Owner())
	if err != nil {
		return "", status.Error(codes.InvalidArgument, err.Error())
	}
	return name, c.mayActFor(cell.OwnerOf(name))
}

func (userAPI) SetSecret(ctx context.Context, request *api.SetSecretRequest) (*api.SetSecretReply, error) {
	c, reply := callOf(ctx), &api.SetSecretReply{}
	name, err := c.secretName(request.Name)
	if err != nil {
		return nil, err
	}
	if size := int64(len(request.Value)); size == 0 || size > cell.MaxSecretSize {
		return nil, status.Errorf(codes.InvalidArgument, "a secret holds from 1 byte to %s", cell.FormatSize(cell.MaxSecretSize))
	}
	if err := c.headroom.check(); err != nil {
		return nil, err
	}
	sealed := c.folder.authority.Seal(name, request.Value)
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		present, _ := c.folder.authority.Open(name, tx.Secret(name).Latest().GetSealed()) // With none, this is empty.
		if reply.Unchanged = subtle.ConstantTimeCompare(present, request.Value) == 1; !reply.Unchanged {
			if err := tx.SetSecret(name, sealed); err != nil {
				return err
			}
			if !request.NoRollout {
				reply.Rolling = state.NamesOf(tx.RollOutSecret(name))
			}
		}
		reply.Secret, reply.Behind = views.Secret(tx.Cell, tx.Secret(name)), state.NamesOf(tx.BehindOnSecret(name))
		return nil
	})
}

func (userAPI) DeleteSecret(ctx context.Context, request *api.DeleteSecretRequest) (*api.DeleteSecretReply, error) {
	c := callOf(ctx)
	name, err := c.secretName(request.Name)
	if err != nil {
		return nil, err
	}
	reply := &api.DeleteSecretReply{Name: name}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error { return tx.DeleteSecret(name) })
}

func (userAPI) ListSecrets(request *api.ListRequest, stream api.Master_ListSecretsServer) (err error) {
	c, wanted := callOf(stream.Context()), ""
	if request.Name != "" {
		if wanted, err = c.secretName(request.Name); err != nil {
			return err
		}
	}
	return list(stream.Context(), func(view *state.Cell) ([]*api.SecretStatus, error) {
		own := slices.DeleteFunc(view.Secrets(), func(s *state.Secret) bool { return view.MayActFor(c.who.Name, cell.OwnerOf(s.Name)) != nil })
		return named("secret", wanted, own, (*state.Secret).GetName, func(s *state.Secret) *api.SecretStatus { return views.Secret(view, s) })
	}, func(page []*api.SecretStatus) error { return stream.Send(&api.SecretPage{Secrets: page}) })
}

func (machineAPI) FetchSecrets(ctx context.Context, request *api.FetchSecretsRequest) (*api.FetchSecretsReply, error) {
	c, reply := callOf(ctx), &api.FetchSecretsReply{Values: map[string][]byte{}}
	_, err := c.read(ctx, func(view *state.Cell) (err error) {
		m := view.Machine(c.who.Name)
		if m == nil || m.Placements[request.PlacementId] == nil {
			return status.Errorf(codes.PermissionDenied, "that task is not on %s", c.who.Name)
		}
		spec := view.VersionOf(m.Placements[request.PlacementId]).Spec
		uses := spec.Secrets
		if login := spec.Image.GetSecret(); request.ImageLogin && login != nil {
			uses = []*cell.SecretUse{login}
		}
		for _, use := range uses {
			name := spec.Owner + "/" + use.Name
			value := view.Secret(name).Revision(use.Revision)
			if value == nil {
				return status.Errorf(codes.NotFound, "revision %d of the secret %s has been deleted: set the secret, and submit the job again", use.Revision, name)
			}
			if reply.Values[use.Name], err = c.folder.authority.Open(name, value.Sealed); err != nil {
				return status.Errorf(codes.DataLoss, "the secret %s cannot be decrypted: set it again", name)
			}
		}
		return nil
	})
	return reply, err
}
