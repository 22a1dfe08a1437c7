package borglet

import (
	"cmp"
	"log/slog"
	"math"
	"slices"
	"time"

	"borgcell/borglet/disk"
	"borgcell/cell"
)

const (
	// maxFinished bounds the finished tasks that are kept, and with them the work of a restart.
	maxFinished = 10_000
	// keepPackages is how long an unused package stays in the cache.
	keepPackages = 24 * time.Hour
	// keepWhenLow is how long what nobody uses stays on a disk that is low, but not yet nearly full.
	keepWhenLow = 10 * time.Minute
	// diskCheckInterval paces the janitor while there is room: the kernel does not announce a filling disk.
	diskCheckInterval = 2 * time.Second
)

const (
	conditionDiskFull = "its disk is nearly full"
	conditionClosing  = "it is shutting down"
)

// retention holds the placements whose end is confirmed, while their folders are kept.
type retention struct {
	keep time.Duration
	ends map[uint64]*cell.Progress
	// queue is the order of removal. It also holds strays: folders with no record.
	queue []kept
	// straysQueued is set once the folders have been searched for strays.
	straysQueued bool
	// due wakes the janitor early.
	due chan struct{}
}

type kept struct {
	id    uint64
	since time.Time
}

func (r *retention) restore(ends map[uint64]*cell.Progress) {
	r.ends = ends
	for id, end := range ends {
		r.queue = append(r.queue, kept{id, time.UnixMilli(min(end.Exit.GetAtMs(), time.Now().UnixMilli()))})
	}
	slices.SortFunc(r.queue, func(a, b kept) int { return cmp.Or(a.since.Compare(b.since), cmp.Compare(a.id, b.id)) })
}

func (a *agent) retain(id uint64, end *cell.Progress) {
	r := &a.retained
	r.ends[id] = end
	r.queue = append(r.queue, kept{id, time.Now()})
	a.store.put(idKey(kindFinished, id), end)
	if len(r.queue) > maxFinished || r.keep < diskCheckInterval {
		r.wakeJanitor()
	}
}

func (r *retention) wakeJanitor() {
	select {
	case r.due <- struct{}{}:
	default:
	}
}

// retainStrays queues the folders that have no record for removal, once a
// master has had its chance to say which of them still belong here.
func (a *agent) retainStrays() {
	r := &a.retained
	if r.straysQueued {
		return
	}
	r.straysQueued = true
	ids := append(numbered(a.folder.Logs), numbered(a.folder.Work)...)
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if a.tasks[id] == nil && r.ends[id] == nil {
			r.queue = append(r.queue, kept{id, time.Now()})
		}
	}
}

// expire takes off the queue up to most of those that have been kept for so long, or are too many.
func (a *agent) expire(keep time.Duration, most int) (ids []uint64) {
	r := &a.retained
	for len(ids) < most && len(r.queue) > 0 && (len(r.queue) > maxFinished || time.Since(r.queue[0].since) >= keep) {
		id := r.queue[0].id
		r.queue = r.queue[1:]
		if a.tasks[id] == nil { // A stray may have been reclaimed since.
			ids = append(ids, id)
		}
	}
	return ids
}

func (a *agent) runJanitor() {
	for {
		a.tidy()
		select {
		case <-a.lifetime.Done():
			return
		case <-time.After(a.watchDisks()):
		case <-a.retained.due:
		}
	}
}

// tidy removes what has expired. Short of disk it goes on with what can be
// fetched again, and then with the oldest finished tasks, until there is room.
func (a *agent) tidy() {
	a.tidyVolumes()
	a.removeFinished(a.retained.keep, math.MaxInt)
	if err := a.preparer.cache.Collect(time.Now().Add(-a.affordable(keepPackages))); err != nil {
		a.log.Warn("could not remove unused packages", "error", err)
	}
	a.tidyImages(time.Now().Add(-a.affordable(keepImages)))
	for more := true; more; {
		keep := a.affordable(a.retained.keep)
		more = keep < a.retained.keep && a.removeFinished(keep, 1)
	}
	condition := a.diskCondition()
	level := slog.LevelWarn
	if a.closing.Load() {
		condition, level = conditionClosing, slog.LevelDebug
	}
	if a.board.Info().Condition != condition {
		a.board.AmendInfo(func(info *cell.MachineInfo) { info.Condition = condition })
		a.log.Log(a.lifetime, level, "the machine's condition has changed", "now", cmp.Or(condition, "it takes tasks again"))
	}
}

// removeFinished reports whether there was anything to remove. Each record goes
// after its folder, so that a crash cannot leave a folder that nobody will remove.
func (a *agent) removeFinished(keep time.Duration, most int) bool {
	var ids []uint64
	_ = a.ask(func() { ids = a.expire(keep, most) }) // A closing agent has nothing to remove.
	for _, id := range ids {
		if a.lifetime.Err() != nil {
			return false
		}
		if err := a.folder.remove(id); err != nil {
			a.log.Warn("could not remove a finished task's folder", "placement", id, "error", err)
		}
		a.do(func() {
			delete(a.retained.ends, id)
			a.store.delete(idKey(kindFinished, id))
		})
	}
	return len(ids) > 0
}

// affordable shortens the time for which something is kept, if the disk is short of room.
func (a *agent) affordable(keep time.Duration) time.Duration {
	if a.diskCondition() != "" {
		return 0
	} else if space, err := disk.Measure(a.folder.dir); err == nil && space.Free < space.Low() {
		return min(keep, keepWhenLow)
	}
	return keep
}

func (a *agent) diskCondition() string {
	space, err := disk.Measure(a.folder.dir)
	if err != nil {
		return validText("its disk cannot be read: " + err.Error())
	}
	return diskCondition(space, a.board.Info().Condition == conditionDiskFull)
}

// diskCondition asks for more room to clear the condition than to set it, so that it does not flap.
func diskCondition(space disk.Space, wasSet bool) string {
	floor := space.Floor()
	if wasSet {
		floor += floor / 4
	}
	if space.Free < floor {
		return conditionDiskFull
	}
	return ""
}
