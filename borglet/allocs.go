package borglet

import (
	"cmp"
	"os"
	"time"

	"borgcell/cell"
)

// An alloc is a placement with room and a folder, and no process. The tasks that run in it are its tenants.

// tenants holds, by alloc id, the tasks that have not ended. It needs no record
// of the alloc, so tasks are accounted for even while that is in quarantine.
type tenants map[uint64]map[*task]struct{}

func (all tenants) add(t *task) {
	if id := t.placement.AllocId; id != 0 {
		if all[id] == nil {
			all[id] = map[*task]struct{}{}
		}
		all[id][t] = struct{}{}
	}
}

func (all tenants) remove(t *task) {
	id := t.placement.AllocId
	if delete(all[id], t); len(all[id]) == 0 {
		delete(all, id)
	}
}

func (t *task) isAlloc() bool { return t.spec().GetKind() == cell.JobSpec_ALLOC_SET }

// allocOf returns nil for a task that runs in no alloc, or in an unknown one.
func (a *agent) allocOf(t *task) *task {
	if t.placement.AllocId == 0 {
		return nil
	}
	return a.tasks[t.placement.AllocId]
}

// allocObjection says why a task can never start in its alloc, or returns "".
func (a *agent) allocObjection(t *task) string {
	switch alloc := a.allocOf(t); {
	case t.placement.AllocId == 0:
		return ""
	case t.isAlloc():
		return "an alloc cannot lie in another"
	case alloc == nil:
		return "its alloc is not on the machine"
	case alloc.stage == ended:
		return "its alloc has ended"
	case alloc.stage == vacating || a.halted(alloc):
		return "its alloc is stopping"
	case !alloc.isAlloc() || alloc.spec().Owner != t.spec().Owner:
		return "it was placed in something that is not an alloc of its owner's"
	}
	return ""
}

// openAlloc lets tenants in. That is synced first: after a crash, the folder of a STARTING alloc is made anew.
func (a *agent) openAlloc(alloc *task) {
	alloc.stage, a.room.stale = reserved, true
	a.decide(alloc, func(p *cell.Progress) {
		p.Phase, p.StartedMs, p.Note = cell.Progress_RUNNING, cmp.Or(p.StartedMs, time.Now().UnixMilli()), ""
	})
}

// resumeAlloc has no keeper to ask: the record is all there is to an alloc.
func (a *agent) resumeAlloc(alloc *task) {
	if alloc.progress().Phase == cell.Progress_RUNNING {
		alloc.stage = reserved
		a.room.hold(alloc)
	} else {
		a.room.enqueue(alloc)
	}
	if a.halted(alloc) {
		a.stopTask(alloc)
	}
}

// leftFolder reports whether an alloc of which there is no record was opened here.
func (a *agent) leftFolder(t *task) bool {
	if !t.isAlloc() {
		return false
	}
	_, err := os.Lstat(a.folder.workOf(t.id()))
	return err == nil
}

// stopTenants stops those tenants of an ending alloc that the master has not stopped itself.
func (a *agent) stopTenants(id uint64) {
	if alloc := a.tasks[id]; alloc != nil && alloc.stage == vacating {
		for t := range a.tenants[id] {
			a.orderStop(t, "its alloc is ending: "+alloc.pendingExit.Reason)
		}
	}
}

// leaveAlloc takes an ended task out of its alloc, whose own end may have been waiting for that.
func (a *agent) leaveAlloc(t *task) {
	a.tenants.remove(t)
	if alloc := a.allocOf(t); alloc != nil && alloc.stage == vacating {
		a.finish(alloc, exitNow(alloc.pendingExit.Cause, alloc.pendingExit.Reason))
	}
}
