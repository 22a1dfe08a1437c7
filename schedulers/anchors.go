package schedulers

import "borgcell/state"

// placeAnchored is placeNext for a job whose tasks each go where their data is. It passes over those that cannot go now.
func (r *round) placeAnchored(turn *turn) bool {
	job, roomElsewhere := turn.job, true
	for index, pending := job.NextPending(turn.nextIndex); pending; index, pending = job.NextPending(index + 1) {
		anchor := r.cell.AnchorOf(job, index)
		switch m := anchor.Machine; {
		case anchor.Trouble != nil:
		case m == nil:
			if turn.nextIndex = index; roomElsewhere && r.placeNext(turn) {
				return true
			}
			roomElsewhere = false
		case state.Check(job, m, r.now).Cause == state.Fits:
			return r.claimAtAnchor(turn, m, state.Claim{Index: index})
		case r.mayEvict(turn) && m.Suits(job.Class) && !job.AtLimitOn(m):
			if plan := r.evictionOn(m, job.Class, r.mayReclaim(turn)); plan != nil {
				return r.claimAtAnchor(turn, m, state.Claim{Index: index, Preempt: true, Victims: plan.victims})
			}
		}
	}
	return false
}

func (r *round) claimAtAnchor(turn *turn, m *state.Machine, claim state.Claim) bool {
	if claim.Machine = m.Name; turn.chooser != nil {
		turn.chooser.spread.count(m, 1)
	}
	return r.claim(turn, claim)
}

// anchored queues have no room held for them, since a hold could be on the wrong machine.
func (q *queue) anchored() bool { return q.only() != nil && q.only().Spec.Anchored() }

// wakeAnchored follows a change to a volume, or the removal of a machine.
func (qs *queues) wakeAnchored() {
	for q := range qs.asleep {
		if q.anchored() {
			qs.rouse(q)
		}
	}
}
