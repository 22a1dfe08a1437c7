package borglet

import "borgcell/cell"

// restore rebuilds the agent from its store. It starts no goroutine per task:
// the keeper answers one query after another, and preparations take turns.
func (a *agent) restore(found *snapshot, boot string) {
	a.position = found.position
	a.restoreHistory(found.history)
	a.retained.restore(found.finished)
	for key, launch := range found.launches {
		a.versions[key] = &version{Launch: launch}
	}
	rebooted := found.boot != boot && found.boot != ""
	if found.boot != boot {
		a.store.set([]byte{kindBoot}, []byte(boot))
		a.store.needsSync = true
	}
	// All are tracked before any is resumed, so that an alloc knows its tenants.
	for _, placement := range found.placements {
		a.track(placement, found.launches[versionOf(placement)])
	}
	for _, placement := range found.placements {
		// RUNNING is stored lazily, so a stored STARTING may be behind what was reported.
		if placement.Progress.Phase != cell.Progress_STARTING {
			a.report(placement.Id, placement.Progress)
		} else {
			placement.Progress.Note = "" // If it still waits, it must say so anew.
		}
		switch t := a.tasks[placement.Id]; {
		case t.progress().Phase == cell.Progress_ENDED:
			t.stage = ended
		case rebooted:
			a.finish(t, a.endedByReboot(t))
		default:
			a.resume(t)
		}
	}
	for key, v := range a.versions {
		if v.users == 0 {
			delete(a.versions, key)
			a.store.delete(key.key())
		}
	}
}

// endedByReboot is LOST, unless the keeper saw a batch task succeed before the machine went down.
// A failure at that moment was probably the shutdown's doing, and outputs may not have reached the disk.
func (a *agent) endedByReboot(t *task) *cell.Exit {
	if process := a.folder.Recorded(t.key()); process.End != nil && !process.Stopped {
		if exit := a.exitOf(t, process); exit.Succeeded() && t.spec().GetKind() == cell.JobSpec_BATCH && len(t.spec().Outputs) == 0 {
			a.observe(t, func(p *cell.Progress) { p.StartedMs = process.StartedMS })
			return exit
		}
	}
	return exitNow(cell.Exit_LOST, "its machine rebooted")
}

// queryLaunched asks a new keeper about every task that its predecessor may have started.
func (a *agent) queryLaunched() {
	for _, t := range a.tasks {
		if t.stage == launched {
			a.query(t)
		}
	}
}

func (a *agent) query(t *task) {
	key, connection := t.key(), a.keeper
	a.afterCommit(func() { connection.Query(key) })
}
