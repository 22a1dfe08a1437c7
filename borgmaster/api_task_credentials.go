package borgmaster

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// CertifyTask stores nothing: the certificate names the placement, and counts while the cell has that.
func (machineAPI) CertifyTask(ctx context.Context, request *api.CertifyTaskRequest) (*api.CertifyTaskReply, error) {
	c, name := callOf(ctx), ""
	if _, err := c.read(ctx, func(view *state.Cell) error {
		m := view.Machine(c.who.Name)
		if m == nil || m.Placements[request.PlacementId] == nil || !view.VersionOf(m.Placements[request.PlacementId]).Spec.Credentials {
			return status.Errorf(codes.PermissionDenied, "%s has no such task that asks for credentials", c.who.Name)
		}
		p := m.Placements[request.PlacementId]
		name = identity.TaskName(cell.TaskName(view.Job(p.JobId).Name, p.Index), p.Id)
		return nil
	}); err != nil {
		return nil, err
	}
	certificate, err := c.folder.authority.Certify(identity.Task, name, request.PublicKey)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	return &api.CertifyTaskReply{Certificate: certificate}, nil
}
