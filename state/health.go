package state

import (
	"slices"
	"time"

	"borgcell/cell"
)

const (
	// A task whose check has ended it this often on one machine is tried on another, if most of its peers are well.
	unhealthyExitsBeforeMove = 2
	// peersAsked bounds the work of a report, however large the job.
	peersAsked = 16
	// A task that has stayed this long may be moved, however often it has been before.
	settledAfter = time.Hour
)

// keepsFailingCheck reports whether a task's next placement should avoid this one's machine.
func keepsFailingCheck(progress *cell.Progress) bool {
	return progress.GetUnhealthyExits() >= unhealthyExitsBeforeMove
}

// reviewHealth takes in a report that has changed a placement from old to p.
func (tx *Tx) reviewHealth(job *Job, old, p *cell.Placement) {
	before, now := old.Progress, p.Progress
	log := func(kind, message string) {
		tx.log(&cell.Event{Kind: kind, Job: job.Name, Index: &p.Index, Machine: p.Machine, Message: message})
	}
	wasUnhealthy := now.Compare(before) == 0 && before.HealthState() == cell.Unhealthy
	switch {
	case p.Stopping():
	case now.Phase == cell.Progress_BACKOFF:
		if now.Compare(before) > 0 && now.Exit.GetCause() == cell.Exit_UNHEALTHY && tx.machineSeemsAtFault(job, p) {
			why := cell.Stop{Cause: cell.CauseUnhealthy, Reason: "it keeps failing its health check on " + p.Machine}
			tx.logStop("moving", p, why)
			tx.StopPlacement(p, why)
		}
	case !wasUnhealthy && now.HealthState() == cell.Unhealthy && now.Health.Saw != "":
		log(cell.Unhealthy, now.Health.Saw)
	case wasUnhealthy && !now.Unready:
		log(cell.Healthy, "it passes its check again")
	}
	if exits := now.SidecarExits; exits > before.GetSidecarExits() {
		log("sidecar", now.LastSidecarExit)
	}
}

// machineSeemsAtFault compares a task that keeps failing its check with the same version on other machines.
// If those fail too, a move would only spread the harm. With none to go by, it takes one more failure.
func (tx *Tx) machineSeemsAtFault(job *Job, p *cell.Placement) bool {
	avoid := p.Past.GetAvoid()
	movable := len(avoid) < maxAvoided && !slices.Contains(avoid, p.Machine) || tx.now-p.PlacedMs > settledAfter.Milliseconds()
	pinned := p.AllocId != 0 || job.Spec.Anchored() || job.Spec.EveryMachine
	if !keepsFailingCheck(p.Progress) || !movable || pinned || len(tx.machines) == 1 {
		return false
	}
	peers, well := 0, 0
	for step := uint32(1); step < min(job.Replicas, peersAsked+1); step++ {
		peer := job.Placement((p.Index + step) % job.Replicas)
		if peer == nil || peer.Machine == p.Machine || peer.Stopping() || peer.Lost || job.Outdated(peer) != job.Outdated(p) {
			continue
		}
		if peers++; peer.Serving() {
			well++
		}
	}
	if peers == 0 {
		return p.Progress.UnhealthyExits > unhealthyExitsBeforeMove
	}
	return 2*well >= peers
}
