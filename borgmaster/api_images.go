package borgmaster

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/registry"
	"borgcell/state"
)

const (
	// pinTimeout bounds how long a user waits to learn that a registry does not answer.
	pinTimeout   = 15 * time.Second
	parallelPins = 8
)

// pinImages gives each image from a registry its digest. Jobs that name the same one get the same.
func (c call) pinImages(ctx context.Context, jobs []*cell.JobSpec) error {
	type question struct{ owner, reference, secret string }
	askers := map[question][]*cell.JobSpec{}
	for _, spec := range jobs {
		image := spec.Image
		if image.GetReference() == "" || image.Digest != "" {
			continue
		}
		if err := c.mayActFor(spec.Owner); err != nil { // Or the owner's login would go wherever the caller says.
			return err
		}
		if image.Digest = registry.WrittenDigest(image.Reference); image.Digest == "" {
			key := question{spec.Owner, image.Reference, image.Secret.GetName()}
			askers[key] = append(askers[key], spec)
		}
	}
	if len(askers) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pinTimeout)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPins)
	for _, specs := range askers {
		group.Go(func() error {
			digest, architectures, err := c.resolveImage(ctx, specs[0])
			if _, isCells := status.FromError(err); err != nil && isCells {
				return err
			} else if err != nil {
				return status.Errorf(codes.FailedPrecondition, "the image %q of %s cannot be used: %v", specs[0].Image.Reference, specs[0].JobName(), err)
			}
			for _, spec := range specs {
				spec.Image.Digest, spec.Image.Architectures = digest, architectures
			}
			return nil
		})
	}
	return group.Wait()
}

func (c call) resolveImage(ctx context.Context, spec *cell.JobSpec) (digest string, architectures []string, err error) {
	var login []byte
	if use := spec.Image.Secret; use != nil {
		if login, err = c.latestSecret(ctx, spec.Owner+"/"+use.Name); err != nil {
			return "", nil, err
		}
	}
	repository, err := registry.Open(spec.Image.Reference, login, pinTimeout)
	if err != nil {
		return "", nil, err
	}
	return repository.Resolve(ctx)
}

func (c call) latestSecret(ctx context.Context, name string) (value []byte, err error) {
	var sealed []byte
	if _, err := c.read(ctx, func(view *state.Cell) error {
		sealed = view.Secret(name).Latest().GetSealed()
		return nil
	}); err != nil {
		return nil, err
	}
	if sealed == nil {
		return nil, fmt.Errorf("there is no secret %s: make it with `borgcfg secret set %[1]s`", name)
	}
	return c.folder.authority.Open(name, sealed)
}
