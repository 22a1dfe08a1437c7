package operate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/jobfile"
)

const uploadChunkSize = 256 << 10

// Upload sends the cell those of the file's packages that it lacks.
func (s *Session) Upload(ctx context.Context, file *jobfile.File) error {
	// Packages belong to an owner: these are their names, by owner and digest.
	names := map[string]map[string]string{}
	for _, job := range file.Spec.Jobs {
		for _, pkg := range job.Uploads() {
			if names[job.Owner] == nil {
				names[job.Owner] = map[string]string{}
			}
			names[job.Owner][pkg.Digest] = pkg.Name
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(names)) {
		missing, err := Call(ctx, s, s.Master.MissingPackages, &api.MissingPackagesRequest{Owner: owner, Digests: slices.Sorted(maps.Keys(names[owner]))})
		if err != nil {
			return err
		}
		for _, digest := range missing.Digests {
			archive := file.Archives[digest]
			if archive == nil {
				return fmt.Errorf("the cell does not have the package %s, and rendered JSON holds only its digest: submit the job file itself", names[owner][digest])
			}
			err := s.persist(ctx, func() error { return s.upload(ctx, owner, archive) })
			s.Console.EndProgress()
			if err != nil {
				return err
			}
			s.Console.Say("Uploaded %s (%s).", archive.Name, cell.FormatSize(archive.Size))
		}
	}
	return nil
}

func (s *Session) upload(ctx context.Context, owner string, archive *jobfile.Archive) error {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	stream, err := s.Master.UploadPackage(ctx)
	if err != nil {
		return err
	}
	var sent int64
	_, err = archive.WriteTo(writerFunc(func(data []byte) (int, error) {
		for chunk := range slices.Chunk(data, uploadChunkSize) {
			request := &api.UploadPackageRequest{Data: bytes.Clone(chunk)}
			if sent == 0 {
				request.Owner, request.Digest = owner, archive.Digest
			}
			if err := stream.Send(request); err != nil {
				return 0, err
			}
			sent += int64(len(chunk))
			s.Console.Progress(fmt.Sprintf("Uploading %s: %s of %s", archive.Name, cell.FormatSize(sent), cell.FormatSize(archive.Size)), sent, archive.Size)
		}
		return len(data), nil
	}))
	if err != nil && !errors.Is(err, io.EOF) { // Send says EOF if the master has ended the call, and its reply says why.
		return err
	}
	_, err = stream.CloseAndRecv()
	return err
}

type writerFunc func(data []byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }
