package state

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell"
	"borgcell/cell/identity"
	"borgcell/quota"
)

// JobsOfScheduler returns, by name, the active jobs that name an outside scheduler.
func (c *Cell) JobsOfScheduler(name string) []*Job { return jobSet(c.byScheduler[name]).sorted() }

// NamedSchedulers returns, in no particular order, the outside schedulers that active jobs name.
func (c *Cell) NamedSchedulers() []string { return slices.Collect(maps.Keys(c.byScheduler)) }

func (c *Cell) indexScheduler(job *Job, active bool) {
	if job.scheduler != "" {
		swapNested(&c.byScheduler, job.scheduler, job, struct{}{}, false)
	}
	if job.scheduler = ""; active && job.Spec.Scheduler != "" {
		job.scheduler = job.Spec.Scheduler
		swapNested(&c.byScheduler, job.scheduler, job, struct{}{}, true)
	}
}

func (c *Cell) verifySchedulers(rebuilt *Cell) error {
	if !maps.EqualFunc(c.byScheduler, rebuilt.byScheduler, func(a, b map[*Job]struct{}) bool { return len(a) == len(b) }) {
		return fmt.Errorf("the jobs of the schedulers %v have drifted", c.NamedSchedulers())
	}
	return nil
}

// RoleOf returns the role of a user, or "task" for a task that has credentials.
func (c *Cell) RoleOf(caller string) string {
	if _, _, isTask := identity.ParseTaskName(caller); isTask {
		return string(identity.Task)
	}
	return c.users[caller].GetRole()
}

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

// ShareWith is what Share would be if the owner had more tasks, which together take an amount.
func (c *Cell) ShareWith(class *Class, tasks int, amount cell.Amount) float64 {
	return quota.Share(class.stake.placed.Plus(amount), class.stake.placements+tasks, c.poolCapacity[class.Pool], c.owners[class.Owner].Weight)
}

// Occupant returns a placement of the cell as one.
func (c *Cell) Occupant(p *cell.Placement) Occupant { return c.occupant(p) }
