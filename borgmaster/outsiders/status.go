package outsiders

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// The states of a scheduler.
const (
	connected    = "connected"
	disconnected = "disconnected"
	unknown      = "unknown"
)

// Statuses describes, by name, each scheduler that has credentials, has called this leader or is named by a job.
func (r *Registry) Statuses(c *state.Cell) (statuses []*api.SchedulerStatus) {
	r.mu.Lock()
	names := slices.AppendSeq(c.NamedSchedulers(), maps.Keys(r.byName))
	r.mu.Unlock()
	for _, user := range c.Users() {
		if c.IsScheduler(user.Name) {
			names = append(names, user.Name)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		status := r.status(c, name)
		for _, job := range c.JobsOfScheduler(name) {
			status.Jobs, status.Pending = status.Jobs+1, status.Pending+job.Pending()
		}
		if status.State != unknown || status.Jobs > 0 {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

func (r *Registry) status(c *state.Cell, name string) *api.SchedulerStatus {
	status := &api.SchedulerStatus{Name: name, State: unknown}
	r.mu.Lock()
	s := r.byName[name]
	r.mu.Unlock()
	if s != nil || c.IsScheduler(name) {
		status.State = disconnected
	}
	if s == nil {
		return status
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if status.Granted, status.Refused, status.LastRefusal = s.granted, s.refused, s.lastRefusal; !s.lastClaim.IsZero() {
		status.LastClaim = timestamppb.New(s.lastClaim)
	}
	if len(s.feeds) > 0 || time.Since(s.lastAsk) < presence {
		status.State = connected
	}
	return status
}

// Explain adds to an explanation how the job's scheduler stands, if it names one.
func (r *Registry) Explain(c *state.Cell, job *state.Job, explanation *api.Explanation) {
	name := job.Spec.Scheduler
	if name == "" {
		return
	}
	status := r.status(c, name)
	if explanation.Scheduler, explanation.SchedulerConnected = name, status.State == connected; explanation.Pending == 0 {
		return
	}
	standing, remedy := "is not connected", fmt.Sprintf("Start the scheduler %s", name)
	switch {
	case status.State == unknown && c.RoleOf(name) != "" && c.RoleOf(name) != state.Scheduler: // One that was revoked needs `user add` again.
		standing += ", and the cell has no scheduler of that name, only a user"
		remedy = fmt.Sprintf("Check the name against `borgcfg get schedulers`, have an admin run `borgcfg user role %s scheduler`", name)
	case status.State == unknown:
		standing += ", and the cell has no scheduler of that name"
		remedy = fmt.Sprintf("Check the name against `borgcfg get schedulers`, have an admin run `borgcfg user add %s --role scheduler`", name)
	case status.State == disconnected:
	case status.LastClaim == nil:
		standing = "is connected, and has claimed nothing yet"
	default:
		standing = fmt.Sprintf("is connected, and last claimed a task %s ago", cell.FormatDuration(time.Since(status.LastClaim.AsTime()).Round(time.Second)))
	}
	explanation.Summary += fmt.Sprintf(" Its scheduler, %s, %s.", name, standing)
	if status.LastRefusal != "" {
		explanation.Behind = append(explanation.Behind, fmt.Sprintf("The cell has refused %s of %s, lately %s.", cell.Count(status.Refused, "claim"), name, status.LastRefusal))
	}
	if status.State != connected {
		explanation.Remedies = slices.Insert(explanation.Remedies, 0, remedy+", or leave `scheduler` out of the job for the cell's own to place it.")
		if explanation.Outlook == "not_yet" {
			explanation.Outlook = "blocked"
		}
	}
}
