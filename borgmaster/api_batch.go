package borgmaster

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/packages"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

func (userAPI) Rerun(ctx context.Context, request *api.RerunRequest) (*api.RerunReply, error) {
	c, reply := callOf(ctx), &api.RerunReply{}
	jobs, err := c.jobNames(request.Job)
	if err != nil {
		return nil, err
	}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error { return tx.Rerun(jobs[0], request.Failed, reply) })
}

// linesOf returns those of a job's for_each, which are as many as its spec says.
func (r *replica) linesOf(ctx context.Context, spec *cell.JobSpec) ([]string, error) {
	key := packages.Key{Owner: spec.Owner, Digest: spec.ForEach.File.Digest}
	if err := r.obtain(ctx, key); err != nil {
		return nil, err
	}
	lines, err := r.packages.Lines(key)
	if err == nil && len(lines) != int(spec.ForEach.Count) {
		err = status.Errorf(codes.InvalidArgument, "the for_each of %s counts %d lines, and its file has %d", spec.JobName(), spec.ForEach.Count, len(lines))
	}
	return lines, err
}

// readOwnPlacement shows read a placement of the calling machine that is of its job's present run.
func (c call) readOwnPlacement(id uint64, read func(*state.Cell, *state.Job, *cell.Placement) error) (err error) {
	c.view.Read(func(view *state.Cell) {
		var p *cell.Placement
		m := view.Machine(c.who.Name)
		if m != nil {
			p = m.Placements[id]
		}
		switch {
		case p != nil && p.Version >= view.Job(p.JobId).FirstVersion:
			err = read(view, view.Job(p.JobId), p)
		case m != nil && (p != nil || m.Unknown[id] != nil || m.Survey != cell.Machine_SURVEYED): // It is about to be stopped, or may be adopted.
			err = status.Error(codes.Unavailable, "the task is of no job that runs")
		default:
			err = status.Errorf(codes.PermissionDenied, "%s has no such task", c.who.Name)
		}
	})
	return err
}

func (machineAPI) StoreOutputs(stream api.Enrolment_StoreOutputsServer) error {
	c := callOf(stream.Context())
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	key, reply := packages.Key{Digest: first.Digest}, &api.StoreOutputsReply{Collected: &cell.Collected{Digest: first.Digest, Bytes: first.Bytes}}
	err = c.readOwnPlacement(first.PlacementId, func(view *state.Cell, job *state.Job, _ *cell.Placement) error {
		key.Owner, reply.Awaited, reply.Collected.Incarnation = job.Spec.Owner, view.OutputsAwaited(job), view.Meta().Incarnation
		if len(job.Spec.Outputs) == 0 {
			return status.Errorf(codes.PermissionDenied, "%s declares no outputs", job.Name)
		}
		return cmp.Or(view.RoomForOutputs(job, first.Bytes), key.Check())
	})
	if err != nil {
		return err
	}
	left := first.Bytes - int64(len(first.Data))
	err = c.storePackage(key, first.Data, func() ([]byte, error) {
		next, err := stream.Recv()
		if left -= int64(len(next.GetData())); left < 0 {
			return nil, status.Error(codes.InvalidArgument, "the outputs are larger than was said")
		}
		return next.GetData(), err
	})
	if err != nil && c.headroom.low.Load() {
		return status.Error(codes.Unavailable, "the master there has no room for outputs") // The borglet tries another.
	}
	if reply.Collected.StoredMs = time.Now().UnixMilli(); err == nil {
		err = c.spread(stream.Context(), []packages.Key{key})
	}
	if err != nil {
		return err
	}
	return stream.SendAndClose(reply)
}

func (machineAPI) ListInputs(request *api.ListInputsRequest, stream api.Enrolment_ListInputsServer) error {
	c := callOf(stream.Context())
	var spec *cell.JobSpec
	var index uint32
	var archives []*api.InputArchive
	err := c.readOwnPlacement(request.PlacementId, func(view *state.Cell, job *state.Job, p *cell.Placement) error {
		spec, index = job.Spec, p.Index
		for place, input := range spec.Inputs {
			from, err := view.Source(job, input)
			if err != nil {
				return err
			}
			first, end := uint32(0), from.Replicas
			if input.SameIndex {
				first, end = index, index+1
			}
			for ; first < end; first++ {
				output := from.Output(first)
				if output == nil { // It has been scaled since.
					return status.Errorf(codes.NotFound, "%s has no outputs", cell.TaskName(from.Name, first))
				}
				archives = append(archives, &api.InputArchive{Input: uint32(place), Index: first, Digest: output.Digest})
			}
		}
		return nil
	})
	if err == nil && spec.ForEach != nil {
		var lines []string
		if lines, err = c.linesOf(stream.Context(), spec); err == nil {
			err = stream.Send(&api.InputPage{Line: lines[index]})
		}
	}
	if err != nil || len(archives) == 0 {
		return err
	}
	return sendPages(archives, func(page []*api.InputArchive) error { return stream.Send(&api.InputPage{Archives: page}) })
}

// fetchInput serves only outputs that a placement on the calling machine takes.
func (c call) fetchInput(ctx context.Context, request *api.FetchPackageRequest, send func(*api.PackageData) error) error {
	key, wanted := packages.Key{Digest: request.Digest}, request.Input
	refusal := status.Errorf(codes.PermissionDenied, "no task on %s takes those outputs", c.who.Name)
	err := c.readOwnPlacement(request.PlacementId, func(view *state.Cell, job *state.Job, p *cell.Placement) error {
		if int(wanted.Input) >= len(job.Spec.Inputs) || job.Spec.Inputs[wanted.Input].SameIndex && wanted.Index != p.Index {
			return refusal
		}
		key.Owner = job.Spec.Owner
		from, err := view.Source(job, job.Spec.Inputs[wanted.Input])
		if err == nil && from.Output(wanted.Index).GetDigest() != key.Digest {
			return refusal
		}
		return err
	})
	if err = cmp.Or(err, key.Check()); err == nil {
		err = c.obtain(ctx, key)
	}
	if err != nil {
		return err
	}
	return c.sendPackage(key, send)
}
