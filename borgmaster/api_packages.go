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
	key := packages.Key{Owner: cmp.Or(owner, c.who.Name), Digest: digest}
	return key, cmp.Or(key.Check(), c.mayActFor(key.Owner))
}

func (userAPI) MissingPackages(ctx context.Context, request *api.MissingPackagesRequest) (*api.MissingPackagesReply, error) {
	c, reply := callOf(ctx), &api.MissingPackagesReply{}
	if err := c.mayActFor(cmp.Or(request.Owner, c.who.Name)); err != nil {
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
	if err == nil {
		err = c.packages.Put(key, &upload{stream: stream, unread: first.Data})
	}
	if err != nil {
		return err
	}
	return stream.SendAndClose(&api.UploadPackageReply{})
}

// upload reads a stream's data.
type upload struct {
	stream api.Master_UploadPackageServer
	unread []byte
}

func (u *upload) Read(buffer []byte) (int, error) {
	for len(u.unread) == 0 {
		next, err := u.stream.Recv()
		if err != nil {
			return 0, err
		}
		u.unread = next.Data
	}
	n := copy(buffer, u.unread)
	u.unread = u.unread[n:]
	return n, nil
}

func (machineAPI) FetchPackage(request *api.FetchPackageRequest, stream api.Enrolment_FetchPackageServer) error {
	c := callOf(stream.Context())
	var spec *cell.JobSpec
	c.view.Read(func(view *state.Cell) {
		if m := view.Machine(c.who.Name); m != nil && m.Placements[request.PlacementId] != nil {
			spec = view.VersionOf(m.Placements[request.PlacementId]).Spec
		}
	})
	if !slices.ContainsFunc(spec.GetPackages(), func(pkg *cell.Package) bool { return pkg.Digest == request.Digest }) {
		return status.Errorf(codes.PermissionDenied, "no task on %s needs that package", c.who.Name)
	}
	archive, err := c.packages.Read(packages.Key{Owner: spec.Owner, Digest: request.Digest})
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
			err = stream.Send(&api.PackageData{Data: chunk[:n]})
		}
		if err != nil {
			return err
		}
	}
}
