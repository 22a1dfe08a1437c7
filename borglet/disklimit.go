package borglet

import (
	"time"

	"borgcell/borglet/disk"
	"borgcell/borglet/keeper"
	"borgcell/cell"
)

const (
	// parallelWalks is how many folders are measured at once, so that one huge folder holds up no other.
	parallelWalks = 4
	// walkShare bounds the time that goes to measuring one task's folder, as one part in so many.
	walkShare = 100
	// freeDisk is what a task that asks for no disk may always have.
	freeDisk = 16 * cell.MiB
)

// diskMeter paces the walks through a task's folder, which is how its size is found on any file system.
type diskMeter struct {
	walking bool
	// cpuTime is the task's at the last walk. One that has not run since has written nothing.
	cpuTime time.Duration
	// The next walk is due at that time, or once the disk has less than alarm free.
	due   time.Time
	alarm int64
	// sizes are those of its own folder and then any alloc's, or nil before the first walk.
	sizes []int64
}

// checkDisks measures, off the loop, the folders of tasks that may have written.
func (a *agent) checkDisks(now time.Time) {
	space, err := disk.Measure(a.folder.Work)
	if err != nil {
		return // The janitor reports it.
	}
	for t := range a.room.holders {
		if m := t.meter; m != nil && !m.disk.walking && m.cpuTime != m.disk.cpuTime && (now.After(m.disk.due) || space.Free < m.disk.alarm) {
			m.disk.walking, m.disk.cpuTime = true, m.cpuTime
			a.walk(t)
		}
	}
}

func (a *agent) walk(t *task) {
	m, owners := t.meter, []*task{t}
	if alloc := a.allocOf(t); alloc != nil {
		owners = append(owners, alloc)
	}
	written := a.preparer.images.Written(t.id()) // Only a container has this.
	var dirs []string
	for _, owner := range owners {
		dirs = append(dirs, a.folder.workOf(owner.id()))
	}
	a.helpers.Go(func() {
		if a.walks.Acquire(a.lifetime, 1) != nil {
			return
		}
		defer a.walks.Release(1)
		began, processes := time.Now(), m.processes()
		var sizes []int64
		for _, dir := range dirs {
			sizes = append(sizes, disk.Usage(a.lifetime, dir, processes))
		}
		sizes[0] += disk.Usage(a.lifetime, written, nil)
		due := time.Now().Add(walkShare * time.Since(began))
		space, err := disk.Measure(a.folder.Work)
		a.do(func() {
			if m.disk.walking, m.disk.due = false, due; err == nil && t.meter == m && a.lifetime.Err() == nil {
				a.judgeDisk(t, owners, sizes, space)
			}
		})
	})
}

// judgeDisk holds each folder to its owner's request. Without one, a folder may grow until it is as large as what is left.
func (a *agent) judgeDisk(t *task, owners []*task, sizes []int64, space disk.Space) {
	m := t.meter
	m.record(cell.Disk, sizes[0])
	m.disk.alarm = 0
	for i, owner := range owners {
		size, request := sizes[i], owner.need()[cell.Disk]
		slack := request - size
		if request == 0 {
			spare := max(min(space.Free-space.Floor(), a.room.machine.Capacity[cell.Disk]), freeDisk)
			slack = (spare - size) / 2
		}
		m.disk.alarm = max(m.disk.alarm, space.Free-slack)
		// One that has not grown is not to blame for a disk that others have filled.
		grown := i < len(m.disk.sizes) && size > m.disk.sizes[i]
		if slack < 0 && (grown || request > 0 && owner == t) {
			a.condemn(t, diskVerdict(request, size, owner != t))
		}
	}
	m.disk.sizes = sizes
}

func diskVerdict(request, size int64, ofAlloc bool) keeper.Verdict {
	verdict := outgrew(cell.Disk, request, size)
	if request == 0 {
		verdict = overLimit("asked for no disk, and outgrew what its machine can spare, with a peak of %s: try disk = %q",
			roughSize(size), cell.FormatSize(largerSize(size)))
	}
	if ofAlloc {
		verdict.Reason = "its alloc's folder " + verdict.Reason + " on the alloc set"
	}
	return verdict
}
