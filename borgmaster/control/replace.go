// Package control holds the master's decisions that depend on time passing.
// Each is a pure function of a transaction, which carries the time.
package control

import (
	"fmt"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// A new task must stay up this long before an old one is given up for it. The first ones must
// last as long as a borglet takes for steady, since nothing is known yet of the new version.
const (
	steadyAfter = time.Second
	provenAfter = 10 * time.Second
)

// Step does all that is due.
func Step(tx *state.Tx) {
	tx.Expire()
	tx.DropUnusedSecretValues()
	if tx.Paused() {
		return
	}
	tx.OpenGates()
	giveUpLost(tx)
	for _, job := range tx.Rolling() {
		replaceOutdated(tx, job)
	}
}

// replaceOutdated stops a service's outdated tasks, a quarter of the job at a
// time. If the new version does not stay up, the rest go on serving the old one.
func replaceOutdated(tx *state.Tx, job *state.Job) {
	// Only tasks that the update has disturbed count against it. Those that never had a place
	// or are out of reach would otherwise block it for good, and it has cost them nothing.
	spare, proven, unproven := max(1, int(job.Replicas)/4)-job.Displaced(), false, false
	var serving, broken []*cell.Placement
	for _, p := range job.PlacementsByIndex() {
		reachable := !tx.Machine(p.Machine).Unreachable
		running := reachable && p.Progress.GetPhase() == cell.Progress_RUNNING
		age := tx.Now().Sub(time.UnixMilli(p.ReportedMs))
		switch {
		case job.Outdated(p) && !p.Stopping() && running:
			serving = append(serving, p)
		case job.Outdated(p) && !p.Stopping():
			if broken = append(broken, p); reachable {
				spare--
			}
		case !reachable || p.Index >= job.Replicas:
		case running && !p.Stopping() && age >= provenAfter:
			proven = true
		case running && !p.Stopping() && age >= steadyAfter && p.Progress.QuickExits == 0:
			unproven = true
		default:
			spare--
		}
	}
	if unproven && !proven && job.Spec.Kind == cell.JobSpec_SERVICE {
		spare = 0
	}
	// Tasks that serve nobody go at once, so that a bad version never blocks its own repair.
	for _, p := range append(broken, serving[:min(max(spare, 0), len(serving))]...) {
		tx.StopPlacement(p, fmt.Sprintf("version %d replaces it", job.Version))
	}
}
