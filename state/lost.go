package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
)

// Silences returns, by name, the machines that this master has found unreachable.
func (c *Cell) Silences() []*Silence { return sortedValues(c.silences) }

// GiveUp makes pending the tasks of a silent machine whose lost_after has passed, forgets
// an ephemeral machine that has no others, and reports whether it did any of that.
func (tx *Tx) GiveUp(silence *Silence) bool {
	m, next := tx.machines[silence.Machine], proto.CloneOf(silence)
	before, awaited := tx.Size(), false
	next.ReviewMs = tx.now + cell.Day.Milliseconds()
	waitFor := func(lostAfter time.Duration) bool {
		due := silence.SinceMs + lostAfter.Milliseconds()
		if due > tx.now {
			next.ReviewMs, awaited = min(next.ReviewMs, due), true
		}
		return due > tx.now
	}
	if m.Info.Ephemeral && len(m.Placements) == 0 {
		waitFor(cell.DefaultLostAfter)
	}
	for _, p := range sortedValues(m.Placements) {
		// Tasks in an alloc go when it does. Giving up a gang's member may have stopped this one.
		if p = m.Placements[p.Id]; p == nil || p.Lost || m.Placements[p.AllocId] != nil {
			continue
		}
		switch job := tx.jobs[p.JobId]; {
		case job.Spec.EveryMachine && !p.Stopping(): // It has no other machine to go to.
			waitFor(cell.DefaultLostAfter)
		case tx.pinned(p):
			awaited = true
		case waitFor(job.Spec.LostAfter.AsDuration()):
		case p.Stopping() || job.Spec.Gang || p.Leaving != nil && job.placements[p.Index] != nil: // None would be of use if its machine came back.
			tx.writeOff(m, p.Id, lossOf(m))
		case p.Leaving != nil:
			tx.KeepPlacement(p)
			tx.setLost(m.Placements[p.Id], true)
		default:
			tx.setLost(p, true)
		}
	}
	if m.Info.Ephemeral && !awaited && !tx.mayHidePinned(m) {
		tx.forgetEphemeral(m)
		return true
	}
	gaveUp := tx.Size() > before
	if gaveUp {
		next.GivenUpMs = tx.now
	}
	tx.put(next.record())
	return gaveUp
}

func lossOf(m *Machine) string { return "its machine, " + m.Name + ", was lost" }

// pinned reports whether a placement, or one inside it, must not be replaced while it might be running.
func (c *Cell) pinned(p *cell.Placement) bool {
	return c.jobs[p.JobId].Spec.AtMostOnce || p.Stopping() && c.VersionOf(p).Spec.AtMostOnce ||
		slices.ContainsFunc(c.machines[p.Machine].TasksInside(p.Id), c.pinned)
}

func (tx *Tx) setLost(p *cell.Placement, lost bool) {
	changed := proto.CloneOf(p)
	changed.Lost = lost
	tx.put(placementRecord(changed))
	tx.releaseSpareHolds(tx.jobs[p.JobId])
}

// writeOff ends a placement, and any inside it, without its borglet's word.
func (tx *Tx) writeOff(m *Machine, id uint64, reason string) {
	for _, p := range append(m.TasksInside(id), m.Placements[id]) {
		if p != nil {
			tx.Report(m, p.Id, &cell.Progress{
				Phase: cell.Progress_ENDED, Restarts: p.Progress.GetRestarts(), StartedMs: p.Progress.GetStartedMs(),
				Exit: &cell.Exit{Cause: cell.Exit_LOST, Reason: reason, AtMs: tx.now},
			})
		}
	}
}

// reviewSilence has a machine's tasks looked at again, if it is silent.
func (tx *Tx) reviewSilence(machine string) {
	if silence := tx.silences[machine]; silence.GetReviewMs() != 0 {
		sooner := proto.CloneOf(silence)
		sooner.ReviewMs = 0
		tx.put(sooner.record())
	}
}

// reconsiderLost follows a new version, whose lost_after and at_most_once may differ.
func (tx *Tx) reconsiderLost(job *Job) {
	if tx.unreachable == 0 {
		return
	}
	for _, p := range job.PlacementsByIndex() {
		for _, own := range []*cell.Placement{p, tx.machines[p.Machine].Placements[p.AllocId]} {
			if own.GetLost() && tx.pinned(own) {
				tx.setLost(own, false)
			}
		}
		tx.reviewSilence(p.Machine)
	}
}

// endSilence takes up, as they are, the tasks that have not been replaced.
func (tx *Tx) endSilence(m *Machine) {
	if silence := tx.silences[m.Name]; silence != nil {
		tx.remove(silence.record())
	}
	for _, p := range sortedValues(m.Placements) {
		if p.Lost {
			tx.setLost(p, false)
		}
	}
}

// Pinned reports whether a placement must not be replaced while it might be running, for its own sake or its alloc's.
func (c *Cell) Pinned(p *cell.Placement) bool {
	alloc := c.machines[p.Machine].Placements[p.AllocId]
	return c.pinned(p) || alloc != nil && c.pinned(alloc)
}
