package borglet

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"borgcell/borglet/isolate"
	"borgcell/cell"
)

const (
	// The watch on memory is as close as it must be to catch something that allocates fastestGrowth a second.
	closestWatch, loosestWatch = 20 * time.Millisecond, time.Second
	fastestGrowth              = 4 * cell.GiB
	// Non-prod is throttled when prod's growth would use up the free memory within
	// throttleAhead, and evicted when it would within evictAhead.
	throttleAhead, evictAhead = time.Second, 100 * time.Millisecond
	// throttleFor outlasts the pauses in a growth.
	throttleFor = 500 * time.Millisecond
	// thrashing is the memory pressure above which prod evidently needs its page cache.
	thrashing = 0.1
	// launchPatience is how long prod's launch may wait in the keeper behind one of non-prod.
	launchPatience = 50 * time.Millisecond
)

// defence takes back the memory that prod has lent, before the kernel has to.
// CPU needs no defence: the kernel takes that back at once.
type defence struct {
	host  isolate.Host
	timer *time.Timer
	due   time.Time
	// prodUsed is prod's working set at the time looked.
	prodUsed      int64
	looked        time.Time
	throttleUntil time.Time
	pace          isolate.Pace
	// lifted is by how much the limit of all tasks together exceeds the machine's memory, or -1 until that is first set.
	lifted int64
}

// defenceMargin is the memory that is kept free for prod even while it is not growing.
func defenceMargin(prodLimits int64) int64 { return min(prodLimits/50, 2*cell.GiB) }

// defendWithin only ever brings the next look forward.
func (a *agent) defendWithin(delay time.Duration) {
	d, due := &a.defence, time.Now().Add(delay)
	if a.tree == nil || !d.due.IsZero() && d.due.Before(due) {
		return
	}
	if d.due = due; d.timer == nil {
		d.timer = time.AfterFunc(delay, func() { a.do(a.defend) })
	} else {
		d.timer.Reset(delay)
	}
}

// front is how the machine's tasks stand.
type front struct {
	// Of non-prod, running can be evicted and dying has been.
	running, dying []*task
	limits         int64
	// A launch of non-prod runs at non-prod's pace until its exec, and the keeper starts one task at a time.
	nonProdLaunching, prodKeptWaiting bool
}

func (a *agent) survey(now time.Time) (f front) {
	for t := range a.room.holders {
		if t.placement.AllocId == 0 {
			f.limits += t.need()[cell.RAM]
		}
		switch prod, launching := a.isProd(t), t.stage == launched && t.meter == nil; {
		case prod:
			f.prodKeptWaiting = f.prodKeptWaiting || launching && now.Sub(t.launchedAt) > launchPatience
		case launching:
			f.nonProdLaunching = true
		case t.meter == nil || t.meter.group == nil:
		case t.meter.condemned != nil:
			f.dying = append(f.dying, t)
		default:
			f.running = append(f.running, t)
		}
	}
	return f
}

func (a *agent) defend() {
	d, now := &a.defence, time.Now()
	d.due = time.Time{}
	f := a.survey(now)
	if len(f.running)+len(f.dying) == 0 && !f.nonProdLaunching {
		a.standDown() // Until the next launch.
		return
	}
	capacity, prodLimits := a.room.machine.Capacity[cell.RAM], a.room.prodRAM()
	prodUsed, growth := a.watchProd(now)
	// Prod can come to need no more than it has asked for.
	wanted := func(margin int64, ahead time.Duration) int64 {
		return min(margin+int64(growth*ahead.Seconds()), max(prodLimits-prodUsed, 0))
	}
	var dying int64
	for _, t := range f.dying {
		dying += t.meter.group.Memory().WorkingSet
	}
	unused := capacity - prodUsed - a.tree.Class(false).Memory().WorkingSet
	onHost := d.host.Available() - min(d.host.RAM/50, 256*cell.MiB)
	free, margin := min(unused, onHost)+dying, defenceMargin(prodLimits)

	victims := chooseVictims(f.running, wanted(margin, evictAhead)-free)
	evicting := len(victims)+len(f.dying) > 0
	if lent := max(f.limits-capacity, 0); lent > d.lifted || unused >= 0 && !evicting {
		a.lift(lent)
	}
	if free < wanted(2*margin, throttleAhead) && growth*throttleAhead.Seconds() > float64(margin) {
		d.throttleUntil = now.Add(throttleFor)
	}
	a.setPace(a.choosePace(now, evicting || f.prodKeptWaiting && f.nonProdLaunching))
	why := fmt.Sprintf("prod tasks have grown to use %s of the machine's %s of memory", roughSize(prodUsed), roughSize(capacity))
	if onHost < unused {
		why = "its machine had only " + roughSize(max(d.host.Available(), 0)) + " of memory left"
	}
	for _, t := range victims {
		a.condemn(t, a.eviction(t, why))
	}

	if f.limits <= capacity { // Nothing is lent, so only the host can run short.
		free = onHost
	}
	watch := time.Duration(float64(free-margin) / float64(fastestGrowth) * float64(time.Second))
	if evicting || f.nonProdLaunching || d.pace == isolate.Throttled {
		watch = 0
	}
	a.defendWithin(min(max(watch, closestWatch), loosestWatch))
}

// watchProd returns the memory that prod uses, and by how much a second that is growing.
func (a *agent) watchProd(now time.Time) (used int64, growth float64) {
	d, prod := &a.defence, a.tree.Class(true)
	memory := prod.Memory()
	if !d.looked.IsZero() {
		growth = float64(max(memory.WorkingSet-d.prodUsed, 0)) / max(now.Sub(d.looked), closestWatch).Seconds()
	}
	d.prodUsed, d.looked = memory.WorkingSet, now
	if memory.ActiveCache > 0 && prod.MemoryPressure() > thrashing {
		return memory.WorkingSet + memory.ActiveCache, growth
	}
	return memory.WorkingSet, growth
}

// chooseVictims returns the tasks to evict for so much memory. Those that are stopping
// anyway go first, then the opportunistic, then the lowest priority, then the youngest. One whose memory would make no difference is spared.
func chooseVictims(candidates []*task, needed int64) (victims []*task) {
	if needed <= 0 {
		return nil
	}
	rank := func(t *task) int64 {
		if t.placement.Stopping() {
			return -2
		} else if t.placement.Opportunistic() {
			return -1
		}
		return int64(t.spec().GetPriority())
	}
	slices.SortFunc(candidates, func(a, b *task) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), b.meter.started.Compare(a.meter.started), cmp.Compare(b.id(), a.id()))
	})
	var freed int64
	for _, t := range candidates {
		if freed >= needed {
			break
		}
		t.meter.record(cell.RAM, t.meter.group.Memory().WorkingSet)
		victims, freed = append(victims, t), freed+t.meter.use[cell.RAM]
	}
	for i, t := range slices.Backward(victims) {
		if held := t.meter.use[cell.RAM]; freed-held >= needed {
			victims, freed = slices.Delete(victims, i, i+1), freed-held
		}
	}
	return victims
}

// lift lets tasks exceed the machine's memory while the borglet watches. The kernel passes over a victim that is
// exiting and has yet to free its memory, so if prod met the limit just then, it could be the only choice left.
func (a *agent) lift(bytes int64) {
	if bytes != a.defence.lifted && a.tree.LimitMemory(a.room.machine.Capacity[cell.RAM]+bytes) == nil {
		a.defence.lifted = bytes
	}
}

func (a *agent) choosePace(now time.Time, urgent bool) isolate.Pace {
	prod, nonProd := a.sampler.prod.use[cell.CPU], a.sampler.nonProd.use[cell.CPU]
	switch {
	case urgent:
		return isolate.Hastened
	case now.Before(a.defence.throttleUntil):
		return isolate.Throttled
	case prod > a.defence.host.CPUMillis/4 && nonProd < prod/10:
		return isolate.Relieved
	}
	return isolate.Yielding
}

func (a *agent) setPace(pace isolate.Pace) {
	if pace != a.defence.pace {
		a.defence.pace = pace
		if err := a.tree.SetPace(pace); err != nil {
			a.log.Warn("could not set the pace of non-prod tasks", "error", err)
		}
	}
}

// standDown is for a machine that has nothing to evict.
func (a *agent) standDown() {
	if a.defence.timer != nil {
		a.defence.timer.Stop()
	}
	a.defence.looked = time.Time{}
	a.lift(0)
	a.setPace(isolate.Yielding)
}
