package state

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// JobsOfScheduler returns, by name, the active jobs that name an outside scheduler.
func (c *Cell) JobsOfScheduler(name string) []*Job { return jobSet(c.byScheduler[name]).sorted() }

// NamedSchedulers returns, in no particular order, the outside schedulers that active jobs name.
func (c *Cell) NamedSchedulers() []string { return slices.Collect(maps.Keys(c.byScheduler)) }

// IsScheduler reports whether a user of that name has the role, and is not revoked.
func (c *Cell) IsScheduler(name string) bool {
	return c.users[name].GetRole() == Scheduler && !c.users[name].Revoked
}

// MaySchedule refuses all but the scheduler of that name, and admins.
func (c *Cell) MaySchedule(user, scheduler string) error {
	switch {
	case c.users[user].GetRole() == Admin:
		return nil
	case !c.IsScheduler(user):
		return status.Errorf(codes.PermissionDenied, "%s is not a scheduler: an admin adds one with `borgcfg user add NAME --role scheduler`", user)
	case user != scheduler:
		return status.Errorf(codes.PermissionDenied, "these are the credentials of the scheduler %s, not of %s", user, scheduler)
	}
	return nil
}
