// Package control holds the master's decisions that depend on time passing.
// Each is a pure function of a transaction, which carries the time.
package control

import (
	"fmt"
	"time"

	"borgcell/cell"
	"borgcell/state"
)

// steadyAfter is how long a new task must stay up before an old one is given up for it.
const steadyAfter = time.Second

// Step does all that is due.
func Step(tx *state.Tx) {
	tx.Expire()
	tx.OpenGates()
	for _, job := range tx.Rolling() {
		replaceOutdated(tx, job)
	}
}

// replaceOutdated stops a service's outdated tasks, a quarter of the job at a
// time. If the new version does not stay up, the rest go on serving the old one.
func replaceOutdated(tx *state.Tx, job *state.Job) {
	spare := max(1, int(job.Replicas)/4) - int(job.Replicas)
	var serving, broken []*cell.Placement
	for _, p := range job.PlacementsByIndex() {
		running := p.Progress.GetPhase() == cell.Progress_RUNNING && !tx.Machine(p.Machine).Unreachable
		switch {
		case p.Stopping():
		case job.Outdated(p) && running:
			spare, serving = spare+1, append(serving, p)
		case job.Outdated(p):
			broken = append(broken, p)
		case running && tx.Now().Sub(time.UnixMilli(p.ReportedMs)) >= steadyAfter:
			spare++
		}
	}
	// Tasks that serve nobody go at once, so that a bad version never blocks its own repair.
	for _, p := range append(broken, serving[:min(max(spare, 0), len(serving))]...) {
		tx.StopPlacement(p, fmt.Sprintf("version %d replaces it", job.Version))
	}
}
