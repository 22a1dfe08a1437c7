package control

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"borgcell/cell"
	"borgcell/schedulers"
	"borgcell/state"
)

// A new task that has ended this often in a row, quickly or by its health check, shows that its version is bad. There is no need to wait for the deadline.
const (
	crashesToFail        = 3
	unhealthyExitsToFail = 2
)

// recordsPerStep bounds how long other commands wait behind one job's batch.
const recordsPerStep = 8192

// standing is how far a rollout has got.
type standing struct {
	// outdated is what has yet to be replaced, beginning with what would be missed least.
	outdated []*cell.Placement
	// underWay has the index of each task whose replacement has begun and is not over.
	underWay []uint32
	// surging counts those of them that have a second placement, or wait for one. retiring counts those that wait only for the old one to end.
	surging, retiring int
	// reached counts the rollout's own placements that are available.
	reached int
	// lost counts the outdated placements whose tasks wait for another machine.
	lost int
	// failing is one of its own placements that keeps ending.
	failing *cell.Placement
}

func standingOf(c *state.Cell, job *state.Job, now time.Time) *standing {
	s, rollout := &standing{outdated: make([]*cell.Placement, 0, job.Placed.Outdated)}, job.Rollout
	reachable := func(p *cell.Placement) bool {
		return p != nil && (c.UnreachableCount() == 0 || !c.Machine(p.Machine).Unreachable)
	}
	var unhealthy, outOfReach, standIns []*cell.Placement
	stayers, leavers := job.Pairs()
	for index := range job.Replicas {
		staying, leaving := stayers[index], leavers[index]
		live := staying != nil && !staying.Stopping() && !staying.Lost
		outdated := live && job.Outdated(staying)
		own := live && !outdated && (staying.Id > rollout.AfterId || job.Resized(staying))
		available := own && c.Available(staying, now) && staying.ResizedFrom == nil
		switch {
		case !outdated:
		case !staying.Serving() && job.StandsIn(staying):
			standIns = append(standIns, staying)
		case !staying.Serving():
			unhealthy = append(unhealthy, staying)
		case !reachable(staying):
			outOfReach = append(outOfReach, staying)
		default:
			s.outdated = append(s.outdated, staying)
		}
		if staying.GetLost() && job.Outdated(staying) {
			s.lost++
		}
		if available {
			s.reached++
		} else if own && s.failing == nil && keepsEnding(staying.Progress) && (staying.Id > rollout.AfterId || !staying.Serving()) {
			s.failing = staying
		}
		paired := leaving.GetLeaving().GetRollout() && (!leaving.Stopping() || reachable(leaving))
		if paired && leaving.Surges() {
			s.surging++
		}
		if paired && leaving.Stopping() && live && (available || !own) {
			s.retiring++
		}
		displaced := staying == nil && leaving == nil && job.Task(index).GetLastExit().GetAtMs() >= rollout.StartedMs
		if paired || displaced || reachable(staying) && (staying.Stopping() || own && !available) {
			s.underWay = append(s.underWay, index)
		}
	}
	s.outdated = append(slices.Insert(s.outdated, 0, append(unhealthy, outOfReach...)...), standIns...)
	return s
}

func keepsEnding(progress *cell.Progress) bool {
	return progress.GetQuickExits() >= crashesToFail || progress.GetUnhealthyExits() >= unhealthyExitsToFail
}

// advanceRollout takes a job's rollout as far as it can go now.
func advanceRollout(tx *state.Tx, job *state.Job) {
	schedulers.PlaceStandIns(tx, job)
	switch job.Rollout.GetState() {
	case cell.Rollout_DONE:
		tx.ReopenRollout(job)
	case cell.Rollout_PAUSED, cell.Rollout_FAILED: // It may still come to its end, by what was under way.
		if job.Placed.Outdated > 0 || job.Placed.Serving < int(job.Size()) {
			return
		}
	}
	s := standingOf(tx.Cell, job, tx.Now())
	if s.reached > int(job.Rollout.Reached) {
		tx.NoteProgress(job, uint32(s.reached))
	}
	rollout, canaries := job.Rollout, job.Canaries()
	waited, canariesUp := tx.Now().Sub(time.UnixMilli(rollout.ProgressMs)), canaries > 0 && s.reached >= canaries
	switch promoteAfter := job.Spec.Update.GetPromoteAfter(); {
	case job.Placed.Outdated == 0 && len(s.underWay) == s.retiring && (s.lost == 0 || !job.Unproven()):
		tx.SetRolloutState(job, cell.Rollout_DONE, job.RolloutName()+" is done")
	case rollout.State == cell.Rollout_PAUSED || rollout.State == cell.Rollout_FAILED:
	case s.failing != nil && rollout.Kind != cell.Rollout_ROLLBACK: // A rollback has nowhere better to go.
		tx.FailRollout(job, describePlacement(tx.Cell, s.failing))
	case rollout.State == cell.Rollout_ROLLING && canariesUp:
		tx.SetRolloutState(job, cell.Rollout_CANARY, fmt.Sprintf("version %d is healthy on %s, and waits to be promoted", job.Version, cell.Count(s.reached, "task")))
	case rollout.State == cell.Rollout_CANARY && !canariesUp:
		tx.SetRolloutState(job, cell.Rollout_ROLLING, job.RolloutName()+" goes on")
	case rollout.State == cell.Rollout_CANARY:
		if promoteAfter != nil && waited >= promoteAfter.AsDuration() {
			tx.Promote(job)
		}
	case !tx.Now().Before(Deadline(job)):
		tx.FailRollout(job, s.whyOverdue(tx.Cell, job, tx.Now()))
	default:
		s.replaceMore(tx, job)
	}
}

// Deadline returns when a rollout that is rolling fails, unless it gets further. An old task that is stopping gets its grace on top.
func Deadline(job *state.Job) time.Time {
	deadline := time.UnixMilli(job.Rollout.ProgressMs).Add(job.Spec.RolloutDeadline())
	if job.Placed.Stopping > 0 {
		return deadline.Add(job.Spec.Grace.AsDuration())
	}
	return deadline
}

// replaceMore fills the batch.
func (s *standing) replaceMore(tx *state.Tx, job *state.Job) {
	room, surge := job.Spec.BatchSize(job.Size())-len(s.underWay), job.Spec.SurgeSize(job.Size())-s.surging
	allowed := len(s.outdated)
	if canaries := job.Canaries(); canaries > 0 {
		allowed = canaries - s.reached - len(s.underWay) + s.retiring
	}
	var allowance state.Allowance
	var begun []uint32
	defer func() { tx.NoteBegun(job, begun) }()
	start := tx.Size()
	hasPlace := sync.OnceValue(func() bool { return tx.HasPlaceFor(job) })
	replaces := fmt.Sprintf("version %d replaces it", job.Version)
	for _, p := range s.outdated {
		// Tasks that serve nobody go at once, so that a bad version never blocks its own repair.
		if room <= 0 && (p.Serving() || job.StandsIn(p)) {
			return
		}
		if _, underWay := slices.BinarySearch(s.underWay, p.Index); allowed <= 0 && !underWay {
			continue
		}
		switch resizable, m := tx.Resizable(p), tx.Machine(p.Machine); {
		case resizable && tx.ResizeInPlace(p):
			room, allowed, begun = room-1, allowed-1, append(begun, p.Index)
			continue
		case resizable && !m.Unreachable && !m.KnowsItsRoom(): // Its first poll may show that there is room.
			continue
		case tx.AnchorObstacle(p, tx.Now()) != "", stopsInVain(tx.Cell, p, surge, hasPlace, tx.Now()):
			continue
		}
		how := &cell.Leaving{Cause: cell.CauseRollout, CausedBy: job.ChangedBy, Reason: replaces, Rollout: true}
		if p.Restart {
			how.Reason = "it is restarted"
		}
		if surge <= 0 {
			how.Way = cell.Leaving_STOP_FIRST
		}
		if tx.ReplaceAs(p, how, &allowance) {
			room, allowed, begun = room-1, allowed-1, append(begun, p.Index)
			if _, leaving := job.Pair(p.Index); leaving.Surges() {
				surge--
			}
		}
		if surge <= 0 && allowance.Spent() || tx.Size()-start >= recordsPerStep {
			return
		}
	}
}

// stopsInVain reports whether a healthy task would have to stop first, and its successor would then have nowhere to go.
func stopsInVain(c *state.Cell, p *cell.Placement, surge int, hasPlace func() bool, now time.Time) bool {
	stopsFirst := surge <= 0 || c.SurgeObstacle(p, now) != ""
	return stopsFirst && p.Serving() && c.Job(p.JobId).Spec.Alloc == "" && !hasPlace() && !c.FitsInPlaceOf(p, now)
}
