package views

import (
	"slices"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/quota"
	"borgcell/state"
)

// User describes a user. teams is all of the cell's.
func User(c *state.Cell, user *state.User, teams []*state.Owner) *api.UserStatus {
	status := &api.UserStatus{Name: user.Name, Role: user.Role, State: "active", Unix: c.Owner(user.Name).Unix}
	if user.Revoked {
		status.State = "revoked"
	} else if len(user.KeyIds) == 0 {
		status.State = "invited"
	}
	for _, team := range teams {
		if slices.Contains(team.Members, user.Name) {
			status.Teams = append(status.Teams, team.Name)
		}
	}
	return status
}

// Team describes a team.
func Team(c *state.Cell, team *state.Owner) *api.TeamStatus {
	placed := c.Account(state.AccountKey{Owner: team.Name, Band: cell.Batch}).Placed
	return &api.TeamStatus{
		Name: team.Name, Members: team.Members, Weight: team.Weight, Minimum: team.Minimum, Unix: team.Unix,
		BatchAllocated: placed.Resources(), BatchShare: placed.DominantShare(c.Capacity()),
	}
}

// Quota describes an account.
func Quota(c *state.Cell, key state.AccountKey, now time.Time) *api.QuotaStatus {
	grant := c.Quota(key)
	status := &api.QuotaStatus{
		Owner: key.Owner, Band: key.Band.String(), State: "none",
		Granted: grant.GetLimits(), Used: c.Account(key).Charged.Resources(), Expires: timestamp(grant.GetExpiresMs()),
	}
	switch {
	case c.Unlimited(key):
		status.State = "unlimited"
	case quota.InForce(grant, now.UnixMilli()):
		status.State = "granted"
	case grant != nil:
		status.State = "expired"
	}
	return status
}

// Pool describes a pool.
func Pool(c *state.Cell, name string) *api.PoolStatus {
	status := &api.PoolStatus{Name: name, Owners: c.PoolOwners(name)}
	for m := range c.Machines() {
		if m.Info.Pool == name {
			status.Machines++
		}
	}
	return status
}

// Alloc describes one alloc of a set.
func Alloc(c *state.Cell, set *state.Job, index uint32) *api.AllocStatus {
	status := &api.AllocStatus{Name: cell.TaskName(set.Name, index), State: TaskState(set, index), Reserved: set.Spec.Resources, Allocated: &cell.Resources{}}
	if p := set.Placement(index); p != nil {
		m := c.Machine(p.Machine)
		status.Machine, status.Reserved, status.Allocated = m.Name, c.VersionOf(p).Spec.Resources, m.Inside(p.Id).Resources()
		for _, inside := range m.TasksInside(p.Id) {
			status.Tasks = append(status.Tasks, cell.TaskName(c.Job(inside.JobId).Name, inside.Index))
		}
	}
	return status
}
