package borglet

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"borgcell/borglet/disk"
	"borgcell/borglet/isolate"
	"borgcell/cell"
)

const (
	// lastGrowth is what a task that is over its request may still add outside its folder, once the disk is low.
	lastGrowth = 16 * cell.MiB
	// The watch on the disks is as close as it must be to catch something that writes fastestWriting a second.
	closestDiskWatch = 200 * time.Millisecond
	fastestWriting   = 2 * cell.GiB
)

var sharedTempDirs = []string{"/tmp", "/var/tmp"}

// diskGuard keeps tasks from filling a disk through volumes and shared temporary folders. Those have no size,
// so nothing is measured while there is room. On a low disk it kills what grows: killing anything else would free nothing.
type diskGuard struct {
	// temps are those that lie on a disk. One in memory counts against the writer's ram.
	temps []string
	low   func(disk.Space) int64
	// short lists the folders whose disk is low, and is nil until they have been looked at.
	short atomic.Pointer[[]string]
	// looks has the free space of those disks.
	looks chan int64
}

func newDiskGuard(c Config) *diskGuard {
	g := &diskGuard{low: disk.Space.Low, looks: make(chan int64, 1)}
	temps := sharedTempDirs
	if c.lowTemp != "" {
		temps, g.low = []string{c.lowTemp}, func(disk.Space) int64 { return cell.MaxSize }
	}
	for _, dir := range temps {
		dir, _ = filepath.EvalSymlinks(dir)
		if space, err := disk.Measure(dir); err == nil && !space.InMemory && !slices.Contains(g.temps, dir) {
			g.temps = append(g.temps, dir)
		}
	}
	return g
}

// watchDisks follows the janitor's round, so that no task is killed for room that could be made. It returns when to look again.
func (a *agent) watchDisks() time.Duration {
	g := a.diskGuard
	var short []string
	free, headroom := int64(0), cell.TiB
	for _, dir := range append([]string{a.folder.volumes.Dir()}, g.temps...) {
		if space, err := disk.Measure(dir); err == nil {
			if headroom = min(headroom, space.Free-g.low(space)); space.Free < g.low(space) {
				short, free = append(short, dir), free+space.Free
			}
		}
	}
	g.short.Store(&short)
	select {
	case g.looks <- free:
	default: // It is still measuring.
	}
	return min(max(time.Duration(max(headroom, 0)/(fastestWriting/1000))*time.Millisecond, closestDiskWatch), diskCheckInterval)
}

// writer is a running launch, as the guard sees it off the loop.
type writer struct {
	task  *task
	meter *meter
	uid   uint32
	// spare is what its folder leaves of its request.
	spare   int64
	volumes []string
}

func (a *agent) writers() (writers []writer) {
	for t := range a.room.holders {
		if t.meter == nil || t.meter.condemned != nil || t.launch == nil {
			continue
		}
		w := writer{task: t, meter: t.meter, uid: t.launch.Uid, spare: t.need()[cell.Disk] - t.meter.use[cell.Disk]}
		if !a.preparer.host.root {
			w.uid = uint32(os.Geteuid())
		}
		for _, mount := range t.spec().Volumes {
			if mount.HostPath == "" && !mount.ReadOnly {
				w.volumes = append(w.volumes, a.folder.volumes.Path(t.spec().VolumeOf(mount, t.placement.Index)))
			}
		}
		writers = append(writers, w)
	}
	return writers
}

// tally names an amount that is followed while a disk is low: some volumes, a user's files in a folder, or what a launch has written there.
type tally struct {
	dir    string
	uid    uint32
	launch *meter
}

type growth map[tally]struct{ least, last int64 }

// of returns how far an amount is above the least that it has been, or 0 if it is no longer rising.
func (g growth) of(what tally, size int64) (grown int64) {
	seen, known := g[what]
	if !known || size < seen.least {
		seen.least = size
	}
	if size > seen.last {
		grown = size - seen.least
	}
	seen.last = size
	g[what] = seen
	return grown
}

// runDiskGuard measures when a disk turns low, and again whenever more of it has gone.
func (a *agent) runDiskGuard() {
	var grown growth
	var mostFree int64
	for {
		var free int64
		select {
		case free = <-a.diskGuard.looks:
		case <-a.lifetime.Done():
			return
		}
		short := *a.diskGuard.short.Load()
		if len(short) == 0 {
			grown = nil
			continue
		}
		if mostFree = max(mostFree, free); grown != nil && mostFree-free < lastGrowth/4 {
			continue
		}
		var writers []writer
		_ = a.ask(func() { writers = a.writers() }) // A closing agent has none.
		if mostFree = free; grown == nil {
			grown = growth{}
		}
		for what := range grown {
			if what.launch != nil && !slices.ContainsFunc(writers, func(w writer) bool { return w.meter == what.launch }) {
				delete(grown, what)
			}
		}
		for _, dir := range short {
			if dir == a.folder.volumes.Dir() {
				a.guardVolumes(writers, grown)
			} else {
				a.guardTemp(dir, writers, grown)
			}
		}
	}
}

func (a *agent) guardVolumes(writers []writer, grown growth) {
	dir := a.folder.volumes.Dir()
	for _, w := range writers {
		var size int64
		for _, volume := range w.volumes {
			size += disk.Usage(a.lifetime, volume, w.meter.processes())
		}
		if grown.of(tally{dir: strings.Join(w.volumes, ":")}, size) > lastGrowth && size > w.spare {
			a.stopFiller(w, dir, "they take "+roughSize(size))
		}
	}
}

// guardTemp can tell from files only their user. Of that user's tasks it blames the one whose writing best matches their growth.
func (a *agent) guardTemp(dir string, writers []writer, grown growth) {
	if len(writers) == 0 {
		return
	}
	sizes := disk.UsageByUser(a.lifetime, dir, a.preparer.host.paths.Private)
	suspects, wrote := map[uint32][]writer{}, map[*meter]int64{}
	for _, w := range writers {
		wrote[w.meter] = grown.of(tally{dir: dir, launch: w.meter}, isolate.Written(w.meter.processes()))
		suspects[w.uid] = append(suspects[w.uid], w)
	}
	for uid, all := range suspects {
		files := tally{dir: dir, uid: uid}
		added := grown.of(files, sizes[uid])
		if added <= lastGrowth {
			continue
		}
		if all = slices.DeleteFunc(all, func(w writer) bool { return wrote[w.meter] <= lastGrowth }); len(all) == 0 {
			continue
		}
		mismatch := func(w writer) int64 { return max(wrote[w.meter]-added, added-wrote[w.meter]) }
		if w := slices.MinFunc(all, func(a, b writer) int { return cmp.Compare(mismatch(a), mismatch(b)) }); sizes[uid] > w.spare {
			a.stopFiller(w, dir, "its owner's files there take "+roughSize(sizes[uid]))
			delete(grown, files) // Or its owner's next task would pay for the same growth.
		}
	}
}

// filling begins the reason of a task that was killed for its growth in dir.
func (a *agent) filling(dir string) string {
	if dir == a.folder.volumes.Dir() {
		dir = "its volumes"
	}
	return fmt.Sprintf("kept filling %s while its machine was low on disk", dir)
}

func (a *agent) stopFiller(w writer, dir, finding string) {
	a.do(func() {
		if w.task.meter == w.meter && a.lifetime.Err() == nil {
			a.condemn(w.task, overLimit("%s: %s, which its disk request does not cover. It is not restarted until there is room", a.filling(dir), finding))
		}
	})
}

// awaitsDisk holds back the restart of a task that the guard has killed, since each launch would take a little more.
func (a *agent) awaitsDisk(t *task) bool {
	exit, short := t.progress().Exit, a.diskGuard.short.Load()
	return exit.GetCause() == cell.Exit_OVER_LIMIT &&
		(short == nil || slices.ContainsFunc(*short, func(dir string) bool { return strings.HasPrefix(exit.Reason, a.filling(dir)) }))
}
