package views

import (
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Secret describes a secret, without its value.
func Secret(c *state.Cell, secret *state.Secret) *api.SecretStatus {
	return &api.SecretStatus{
		Name: secret.Name, Revision: secret.Latest().Revision, Changed: timestamp(secret.ChangedMs), ChangedBy: secret.ChangedBy,
		Jobs: state.NamesOf(c.JobsWithSecret(secret.Name)),
	}
}

// Volume describes one copy of a volume.
func Volume(c *state.Cell, v *cell.Volume) *api.VolumeStatus {
	status := &api.VolumeStatus{Name: v.Name, State: "idle", Machine: v.Machine, Created: timestamp(v.CreatedMs)}
	for _, user := range c.UsersOf(v) {
		status.State, status.Tasks = "in_use", append(status.Tasks, user.Task)
	}
	switch trouble := c.TroubleWith(v); {
	case trouble != nil:
		status.State, status.Reason = trouble.State, "it "+trouble.Phrase
	case c.Machine(v.Machine).Unreachable:
		status.State = "unreachable"
	case v.State == cell.Volume_ORDERED:
		status.State = "creating"
	}
	return status
}
