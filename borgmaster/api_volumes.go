package borgmaster

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// findVolumes returns the copies of a volume, whose name has the form of a job's or a task's. The machine may be empty.
func findVolumes(view *state.Cell, name cell.Name, machine string) ([]*cell.Volume, error) {
	wanted := name.JobName()
	if name.IsTask {
		wanted = cell.TaskName(wanted, name.Index)
	}
	found := slices.DeleteFunc(view.Volumes(), func(v *cell.Volume) bool {
		return !cell.PathWithin(v.Name, wanted) || machine != "" && v.Machine != machine
	})
	switch {
	case len(found) > 0:
		return found, nil
	case machine != "":
		return nil, status.Errorf(codes.NotFound, "there is no volume %s on %s", wanted, machine)
	}
	return nil, status.Errorf(codes.NotFound, "there is no volume %s", wanted)
}

func describeVolumes(view *state.Cell, copies []*cell.Volume) (described []*api.VolumeStatus) {
	for _, v := range copies {
		described = append(described, views.Volume(view, v))
	}
	return described
}

func (userAPI) ListVolumes(request *api.ListRequest, stream api.Master_ListVolumesServer) error {
	return list(stream.Context(), func(view *state.Cell) ([]*api.VolumeStatus, error) {
		if request.Name == "" {
			return describeVolumes(view, view.Volumes()), nil
		}
		name, err := callOf(stream.Context()).parseName(request.Name)
		if err != nil {
			return nil, err
		}
		copies, err := findVolumes(view, name, "")
		return describeVolumes(view, copies), err
	}, func(page []*api.VolumeStatus) error { return stream.Send(&api.VolumePage{Volumes: page}) })
}

func (userAPI) DeleteVolume(ctx context.Context, request *api.DeleteVolumeRequest) (*api.DeleteVolumeReply, error) {
	c, reply := callOf(ctx), &api.DeleteVolumeReply{}
	name, err := c.parseName(request.Name)
	if err == nil {
		err = c.mayActFor(name.Owner)
	}
	if err != nil {
		return nil, err
	}
	if request.DryRun {
		request.RequestId = ""
	}
	return reply, c.write(ctx, request.RequestId, reply, func(tx *state.Tx) error {
		copies, err := findVolumes(tx.Cell, name, request.Machine)
		if err != nil {
			return err
		}
		reply.Volumes = describeVolumes(tx.Cell, copies)
		tx.Try(func() bool {
			err = tx.DeleteVolumes(copies)
			return !request.DryRun
		})
		return err
	})
}
