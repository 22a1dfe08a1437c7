package borglet

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borglet/disk"
	"borgcell/borglet/packages"
	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	archiveChunk     = 256 << 10
	parallelPackings = 4
)

// collect ends a launch that has succeeded once the masters have its outputs. It stores
// nothing meanwhile: after a crash the keeper tells of the same end, and it begins again.
func (a *agent) collect(t *task, exit *cell.Exit, ran time.Duration) {
	t.dropLaunch()
	a.withdrawLoan(t)
	ctx, cancel := context.WithCancel(a.lifetime)
	t.stage, t.cancel = collecting, cancel
	id, spec := t.id(), t.spec()
	note := func(text string) { a.do(func() { a.note(t, text) }) }
	a.helpers.Go(func() {
		collected, err := a.preparer.storeOutputs(ctx, id, spec, note)
		a.do(func() {
			switch exit.Outputs = collected; {
			case err == nil:
				a.launchEnded(t, exit, ran)
			case a.lifetime.Err() != nil:
			case a.halted(t):
				a.finish(t, stoppedExit(t))
			case disk.AtFault(err):
				a.finish(t, exitNow(cell.Exit_LOST, "its machine could not collect its outputs: "+err.Error()))
			default:
				reason := "exited with status 0, but its outputs could not be collected: " + err.Error()
				if spec.Image != nil && errors.Is(err, packages.ErrAbsent) {
					reason += " in /task, where a container must leave them"
				}
				exit.Cause, exit.Reason = cell.Exit_NO_OUTPUTS, validText(reason)
				a.launchEnded(t, exit, ran)
			}
		})
	})
}

// storeOutputs waits for as long as the masters are out of reach.
func (p *preparer) storeOutputs(ctx context.Context, id uint64, spec *cell.JobSpec, note func(string)) (*cell.Collected, error) {
	done := noteIfSlow(note, "collecting its outputs")
	defer done()
	archive, err := os.CreateTemp(p.folder.Placement(id), "outputs-")
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	if err := os.Remove(archive.Name()); err != nil {
		return nil, err
	}
	if err := p.packings.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	hash, spool := sha256.New(), &spool{file: archive, dir: p.folder.Logs}
	buffer := bufio.NewWriterSize(io.MultiWriter(spool, hash), archiveChunk)
	if err = packages.Pack(ctx, p.folder.workOf(id), spec.Outputs, buffer); err == nil {
		err = buffer.Flush()
	}
	if p.packings.Release(1); err != nil {
		return nil, err
	}
	digest := hex.EncodeToString(hash.Sum(nil))
	var reply *api.StoreOutputsReply
	err = persist(ctx, func() (err error) {
		reply, err = p.upload(ctx, &api.StoreOutputsRequest{PlacementId: id, Digest: digest, Bytes: spool.size}, io.NewSectionReader(archive, 0, spool.size))
		return err
	}, func(trouble string) {
		done()
		note("waiting for the masters to take its outputs: " + trouble)
	})
	if err == nil && reply.Awaited { // A copy that cannot be kept is fetched again.
		if tree, err := p.cache.Get(ctx, spec.Owner, &cell.Package{Name: cell.OutputsRoot, Digest: digest}, func(_ context.Context, to io.Writer) error {
			_, err := io.Copy(to, io.NewSectionReader(archive, 0, spool.size))
			return err
		}); err == nil {
			tree.Release()
		}
	}
	return reply.GetCollected(), err
}

// spool is a file that refuses to outgrow a task's outputs or to fill the disk.
type spool struct {
	file *os.File
	dir  string
	size int64
}

func (s *spool) Write(data []byte) (int, error) {
	if s.size += int64(len(data)); s.size > cell.MaxTaskOutputsSize {
		return 0, errors.New("compressed, they are over the limit of " + cell.FormatSize(cell.MaxTaskOutputsSize))
	}
	if err := disk.Admit(s.dir, int64(len(data))); err != nil {
		return 0, err
	}
	return s.file.Write(data)
}

func (p *preparer) upload(ctx context.Context, request *api.StoreOutputsRequest, archive *io.SectionReader) (*api.StoreOutputsReply, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := p.masters.StoreOutputs(ctx)
	if err != nil {
		return nil, err
	}
	for left := archive.Size(); left > 0 && err == nil; left, request = left-archiveChunk, new(api.StoreOutputsRequest) {
		request.Data = make([]byte, min(left, archiveChunk))
		if _, err := io.ReadFull(archive, request.Data); err != nil {
			return nil, err
		}
		err = stream.Send(request)
	}
	return stream.CloseAndRecv() // If Send failed, this says why.
}

// ReadFiles serves `borgcfg cp`.
func (s *service) ReadFiles(request *api.ReadFilesRequest, stream api.Borglet_ReadFilesServer) error {
	dir := s.agent.folder.workOf(request.PlacementId)
	if _, err := os.Stat(dir); err != nil {
		return status.Error(codes.NotFound, "the machine no longer has the task's folder")
	}
	buffer := bufio.NewWriterSize(fileSender{stream}, archiveChunk)
	if err := packages.Pack(stream.Context(), dir, []string{request.Path}, buffer); err != nil {
		return status.Error(codes.FailedPrecondition, validText(err.Error()))
	}
	return buffer.Flush()
}

type fileSender struct{ stream api.Borglet_ReadFilesServer }

func (s fileSender) Write(data []byte) (int, error) {
	return len(data), s.stream.Send(&api.FileData{Data: append([]byte(nil), data...)})
}
