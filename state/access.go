package state

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/identity"
)

// The roles of users.
const (
	Admin  = "admin"
	Member = "user"
	Viewer = "viewer"
	// Scheduler is a Member who may also follow the cell, and place the jobs that name them.
	Scheduler = "scheduler"
)

// Found makes an empty cell a named one with a first user.
func (tx *Tx) Found(name string, first identity.Identity) {
	tx.put((&Meta{Name: name, Incarnation: 1}).record())
	owner := tx.newOwner(first.Name)
	owner.Unlimited = true
	tx.put(owner.record())
	tx.put((&User{Name: first.Name, Role: Admin, KeyIds: []string{first.KeyID}}).record())
	tx.log(&cell.Event{Kind: "founded", Message: "the cell " + name})
}

// RequireAdmin refuses all other users.
func (c *Cell) RequireAdmin(user string) error {
	if role := c.RoleOf(user); role != Admin {
		return status.Errorf(codes.PermissionDenied, "only an admin may do that, and %s is a %s", user, role)
	}
	return nil
}

// MayActFor refuses a user who may not change an owner's jobs, nor read their logs, environment and files.
func (c *Cell) MayActFor(user, owner string) error {
	if c.RoleOf(user) == string(identity.Task) {
		return c.taskMayActFor(user, owner)
	}
	switch role, record := c.users[user].GetRole(), c.owners[owner]; {
	case role == Viewer:
		return status.Errorf(codes.PermissionDenied, "%s is a viewer, and may neither change jobs nor see inside them", user)
	case record == nil:
		return status.Errorf(codes.InvalidArgument, "there is no user or team named %s: an admin adds one with `borgcfg user add` or `borgcfg team add`", owner)
	case role == Admin || user == owner || slices.Contains(record.Members, user):
		return nil
	case record.Team:
		return status.Errorf(codes.PermissionDenied, "%s is not in the team %s: only its members and admins may change its jobs or see inside them", user, owner)
	}
	return status.Errorf(codes.PermissionDenied, "only %s and admins may change the jobs of %[1]s or see inside them, and you are %s", owner, user)
}

// Honours reports whether the holder of a certificate or a token is a present user, task or machine of the cell.
func (c *Cell) Honours(who identity.Identity) bool {
	switch who.Kind {
	case identity.User:
		return slices.Contains(c.users[who.Name].GetKeyIds(), who.KeyID) || IsBearer(who) && c.honoursBearer(who)
	case identity.Task:
		return c.honoursTask(who)
	case identity.Machine:
		m := c.machines[who.Name]
		return m != nil && m.KeyId == who.KeyID
	}
	return false
}

// RoleOf returns the role of a user, or "task" for a task that has credentials.
func (c *Cell) RoleOf(caller string) string {
	if _, _, isTask := identity.ParseTaskName(caller); isTask {
		return string(identity.Task)
	}
	return c.users[caller].GetRole()
}

// honoursTask holds for as long as that very placement is in the cell, so also through its grace.
func (c *Cell) honoursTask(who identity.Identity) bool {
	task, id, _ := identity.ParseTaskName(who.Name)
	name, err := cell.ParseName(task, "")
	job := c.jobsByName[name.JobName()]
	if err != nil || job == nil || c.users[name.Owner].GetRevoked() {
		return false
	}
	staying, leaving := job.Pair(name.Index)
	return id != 0 && (staying.GetId() == id || leaving.GetId() == id)
}

// taskMayActFor keeps a task to its owner's jobs, though that owner be an admin or in teams.
func (c *Cell) taskMayActFor(task, owner string) error {
	switch own := cell.OwnerOf(task); {
	case own != owner:
		return status.Errorf(codes.PermissionDenied, "the task %s may act only for its owner, %s, and not for %s", task, own, owner)
	case c.users[own] != nil:
		return c.MayActFor(own, own)
	}
	return nil
}

// endsCredentials reports whether a record, which has yet to be applied, is the end of a task that has credentials.
func (c *Cell) endsCredentials(record *Record) bool {
	return record.Deleted && record.GetPlacement() != nil && c.VersionOf(record.GetPlacement()).Spec.Credentials
}
