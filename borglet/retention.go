package borglet

import (
	"cmp"
	"log/slog"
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
	// diskCheckInterval paces the borglet's one periodic wake-up: the kernel does not announce a filling disk.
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

// expire takes what has been kept long enough, or is too much, off the queue.
// Under pressure it takes one in any case.
func (a *agent) expire(pressed bool) (ids []uint64) {
	r := &a.retained
	for len(r.queue) > 0 && (len(r.queue) > maxFinished || time.Since(r.queue[0].since) >= r.keep || pressed && ids == nil) {
		id := r.queue[0].id
		r.queue = r.queue[1:]
		if a.tasks[id] == nil { // A stray may have been reclaimed since.
			ids = append(ids, id)
		}
	}
	return ids
}

func (a *agent) runJanitor() {
	ticker := time.NewTicker(diskCheckInterval)
	defer ticker.Stop()
	for {
		a.tidy()
		select {
		case <-a.lifetime.Done():
			return
		case <-ticker.C:
		case <-a.retained.due:
		}
	}
}

// tidy removes what has expired. On a nearly full disk it goes on with what can
// be fetched again, and then with the oldest finished tasks, until there is room.
func (a *agent) tidy() {
	a.tidyVolumes()
	a.removeFinished(false)
	unusedSince := time.Now().Add(-keepPackages)
	if a.diskCondition() != "" {
		unusedSince = time.Now()
	}
	if err := a.preparer.cache.Collect(unusedSince); err != nil {
		a.log.Warn("could not remove unused packages", "error", err)
	}
	a.tidyImages(a.diskCondition() != "")
	condition := a.diskCondition()
	for condition != "" && a.removeFinished(true) {
		condition = a.diskCondition()
	}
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
func (a *agent) removeFinished(pressed bool) bool {
	var ids []uint64
	_ = a.ask(func() { ids = a.expire(pressed) }) // A closing agent has nothing to remove.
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
