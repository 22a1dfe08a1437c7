package state

import (
	"fmt"
	"net"

	"borgcell/cell"
)

// A roster is a record of its own, since the job's is written again for each task that finishes.

func rosterRecord(r *cell.Roster) *Record { return &Record{Kind: &Record_Roster{r}} }

// RosterOf returns nil unless the placement is one of a gang. A job that is one no longer may still have the roster of its last.
func (c *Cell) RosterOf(p *cell.Placement) *cell.Roster {
	if !c.VersionOf(p).Spec.Gang {
		return nil
	}
	return c.jobs[p.JobId].roster
}

func (c *Cell) setRoster(roster *cell.Roster, keep bool) *cell.Roster {
	job := c.jobs[roster.JobId]
	old := job.roster
	if job.roster = nil; keep {
		job.roster = roster
	}
	return old
}

// takeRoster is for a gang that has just been placed.
func (tx *Tx) takeRoster(job *Job) {
	roster := &cell.Roster{JobId: job.Id}
	for _, p := range job.PlacementsByIndex() {
		host, _, _ := net.SplitHostPort(tx.machines[p.Machine].Address)
		roster.Members = append(roster.Members, &cell.Roster_Member{Machine: p.Machine, Host: host, Ports: p.Ports})
	}
	tx.put(rosterRecord(roster))
}

func (tx *Tx) dropSpentRoster(job *Job) {
	if job.roster != nil && len(job.placements) == 0 {
		tx.remove(rosterRecord(job.roster))
	}
}

func (j *Job) verifyRoster() error {
	if j.roster != nil && len(j.placements) == 0 {
		return fmt.Errorf("the roster of %s outlasts its tasks", j.Name)
	}
	for _, p := range j.placements {
		members := j.roster.GetMembers()
		if j.Spec.Gang && !p.Stopping() && !p.Inherited && (len(members) != int(j.Replicas) || members[p.Index].Machine != p.Machine) {
			return fmt.Errorf("%s is not on the roster of its gang", cell.TaskName(j.Name, p.Index))
		}
	}
	return nil
}
