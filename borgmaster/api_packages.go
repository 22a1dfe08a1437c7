package borgmaster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

const packageChunk = 256 << 10

func (c call) packageKey(owner, digest string) (packages.Key, error) {
	key := packages.Key{Owner: cmp.Or(owner, c.who.Owner()), Digest: digest}
	return key, cmp.Or(key.Check(), c.mayActFor(key.Owner))
}

func (userAPI) MissingPackages(ctx context.Context, request *api.MissingPackagesRequest) (*api.MissingPackagesReply, error) {
	c, reply := callOf(ctx), &api.MissingPackagesReply{}
	if err := c.mayActFor(cmp.Or(request.Owner, c.who.Owner())); err != nil {
		return nil, err
	}
	for _, digest := range request.Digests {
		key, err := c.packageKey(request.Owner, digest)
		if err != nil {
			return nil, err
		}
		if !c.packages.Retain(key) {
			reply.Digests = append(reply.Digests, digest)
		}
	}
	return reply, nil
}

func (userAPI) UploadPackage(stream api.Master_UploadPackageServer) error {
	c := callOf(stream.Context())
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	key, err := c.packageKey(first.Owner, first.Digest)
	if all := c.shard.Assignment(); err == nil && c.headroom.low.Load() && len(all.Replicas)-len(all.LowOnDisk) >= c.member.Roster().Majority() && len(all.Replicas) > 1 {
		err = status.Error(codes.Unavailable, "the master there has no room for packages") // The client goes to one that has.
	}
	if err == nil {
		err = c.storePackage(key, first.Data, func() ([]byte, error) {
			next, err := stream.Recv()
			return next.GetData(), err
		})
	}
	if err == nil {
		err = c.spread(stream.Context(), []packages.Key{key})
	}
	if err == nil {
		err = c.recordEvent(stream.Context(), &cell.Event{Kind: packageEvent, Owner: key.Owner, Actor: c.who.Name, Message: "uploaded a package of " + key.Owner, PrivateMessage: "uploaded the package " + key.Digest})
	}
	if err != nil {
		return err
	}
	return stream.SendAndClose(&api.UploadPackageReply{})
}

// storePackage reads an archive from a stream's messages, for as long as the disk has room.
func (m *Master) storePackage(key packages.Key, first []byte, next func() ([]byte, error)) error {
	return m.packages.Put(key, &messageReader{unread: first, next: func() ([]byte, error) {
		if err := m.headroom.check(); err != nil {
			return nil, err
		}
		return next()
	}})
}

type messageReader struct {
	next   func() ([]byte, error)
	unread []byte
}

func (r *messageReader) Read(buffer []byte) (n int, err error) {
	for len(r.unread) == 0 {
		if r.unread, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(buffer, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (machineAPI) FetchPackage(request *api.FetchPackageRequest, stream api.Enrolment_FetchPackageServer) error {
	c := callOf(stream.Context())
	if request.Input != nil {
		return c.fetchInput(stream.Context(), request, stream.Send)
	}
	var spec *cell.JobSpec
	c.view.Read(func(view *state.Cell) {
		if m := view.Machine(c.who.Name); m != nil && m.Placements[request.PlacementId] != nil {
			spec = view.VersionOf(m.Placements[request.PlacementId]).Spec
		}
	})
	if !slices.ContainsFunc(spec.Uploads(), func(pkg *cell.Package) bool { return pkg.Digest == request.Digest && pkg != spec.ForEach.GetFile() }) {
		return status.Errorf(codes.PermissionDenied, "no task on %s needs that package", c.who.Name)
	}
	key := packages.Key{Owner: spec.Owner, Digest: request.Digest}
	if err := c.obtain(stream.Context(), key); err != nil {
		return err
	}
	return c.sendPackage(key, stream.Send)
}

func (m *Master) sendPackage(key packages.Key, send func(*api.PackageData) error) error {
	archive, err := m.packages.Read(key)
	if err != nil {
		return status.Errorf(codes.NotFound, "the master cannot read the package: %v", err)
	}
	defer archive.Close()
	for {
		chunk := make([]byte, packageChunk)
		n, err := archive.Read(chunk)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = send(&api.PackageData{Data: chunk[:n]})
		}
		if err != nil {
			return err
		}
	}
}
