package borglet

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"borgcell/cell"
	"borgcell/cell/api"
)

// A task's memory limit is lowered only if what it uses leaves one part in shrinkMargin of the new limit free.
const shrinkMargin = 8

// resize is an order to give a placement another version, which differs only in size.
// It is not stored: the master repeats it on each new stream until it is confirmed.
type resize struct {
	launch *api.Launch
	// writing is set while the cgroup is being changed, off the loop, since the kernel may first have to drop cache.
	writing bool
}

// orderResize also puts right a size that a restored master does not know of.
func (a *agent) orderResize(t *task, order *cell.Placement, launch *api.Launch) {
	if launch == nil || t.launch == nil || t.isAlloc() || order.ResizedFrom == nil && launch.Version.Spec.Resources.Amount() == t.need() {
		return
	}
	if a.resizes[t] == nil {
		a.resizes[t] = &resize{}
	}
	a.resizes[t].launch = launch
}

// tendResizes carries out each that nothing stands in the way of. A sample ends a turn, so the others are looked at again every second.
func (a *agent) tendResizes() {
	for t, r := range a.resizes {
		switch {
		case r.writing:
		case t.stage == ended || a.halted(t):
			delete(a.resizes, t)
		case t.stage == launched && t.meter == nil: // The keeper has yet to tell of it.
		default:
			if obstacle := a.resizeObstacle(t, r.launch); obstacle != "" {
				a.note(t, obstacle)
			} else if t.meter != nil && t.meter.group != nil && a.tree != nil {
				a.resizeGroup(t, r)
			} else {
				a.completeResize(t, r.launch)
			}
		}
	}
}

func (a *agent) resizeObstacle(t *task, launch *api.Launch) string {
	resized := &task{placement: &cell.Placement{AllocId: t.placement.AllocId, Gpus: t.placement.Gpus}, launch: launch}
	before, after := t.need(), resized.need()
	if m := t.meter; m != nil && after[cell.RAM] < before[cell.RAM] {
		used := m.use[cell.RAM]
		if m.group != nil {
			used = m.group.Memory().WorkingSet
		}
		if most := after[cell.RAM] - after[cell.RAM]/shrinkMargin; used > most {
			// What it uses is left out, or the note would change with every sample.
			return fmt.Sprintf("it keeps its %s of ram, since it uses more than the %s that is safe under %s",
				cell.FormatSize(before[cell.RAM]), cell.FormatSize(most), cell.FormatSize(after[cell.RAM]))
		}
	}
	if after.Within(before) {
		return ""
	}
	if obstacle, _ := a.obstacle(resized, a.room.usedWithout(t).around(t)); obstacle != "" {
		return "it has yet to grow: " + obstacle
	}
	return ""
}

func (a *agent) resizeGroup(t *task, r *resize) {
	m, launch := t.meter, r.launch
	group, fresh := *m.group, a.tree.LimitsFor(launch.Version.Spec.Resources.Amount())
	// A lower limit on processes could be one that it is already past.
	fresh.Processes, fresh.HiddenGPUs = max(fresh.Processes, group.Limits.Processes), group.Limits.HiddenGPUs
	group.Limits = fresh
	r.writing = true
	a.helpers.Go(func() {
		err := group.Resize(group.Limits)
		if err != nil {
			sleep(a.lifetime, sampleInterval) // Or it would be tried again at once.
		}
		a.do(func() {
			switch r.writing = false; {
			case t.meter != m: // That launch has ended.
			case err != nil:
				a.note(t, "its limits could not be changed: "+err.Error())
			default:
				m.group.Limits = group.Limits
				a.keeper.Resized(t.key(), group.Limits)
				a.completeResize(t, launch)
			}
		})
	})
}

// completeResize makes the task one of the launch's version, for this launch and those to come.
func (a *agent) completeResize(t *task, launch *api.Launch) {
	if a.resizes[t].launch == launch {
		delete(a.resizes, t)
	}
	a.dropVersion(t)
	key := versionIn(launch)
	t.placement = proto.CloneOf(t.placement)
	t.placement.JobId, t.placement.Version, t.placement.VersionIncarnation = key.job, key.number, key.incarnation
	t.placement.Progress.ResizedTo, t.placement.Progress.Note = key.number, ""
	a.useVersion(t, launch)
	a.save(t)
	a.store.needsSync, a.room.stale, a.lending.stale = true, true, true
	a.defendWithin(closestWatch)
}
