package borglet

import (
	"time"

	"borgcell/borglet/reclaim"
	"borgcell/cell"
)

// historyInterval is how much of what the estimator has learnt a crash may cost.
const historyInterval = time.Minute

// What is reclaimed is rounded down to these, so that not every flicker of usage is news.
var lendingSteps = map[cell.Dimension]int64{cell.CPU: 10, cell.RAM: cell.MiB}

// lending is what prod has asked for and lets other work use.
type lending struct {
	estimator *reclaim.Estimator
	reclaimed cell.Amount
	// stale is set by a sample, and when prod stops or ends.
	stale bool
	// unheard holds the launches that an earlier borglet left, until the keeper has told of them.
	// The estimator would forget a task that it was not shown.
	unheard map[*task]struct{}
	saved   time.Time
}

// measured is a placement's usage. An alloc's is that of its tenants together.
type measured struct {
	use, peak cell.Amount
	started   time.Time
	optOut    bool
}

// measure reports false for a placement that is not running, or has not been sampled.
func (a *agent) measure(t *task) (measured, bool) {
	sum := measured{started: time.UnixMilli(t.progress().StartedMs), optOut: t.spec().GetNoReclaim()}
	if m := t.meter; m != nil && !m.sampled.IsZero() {
		sum.use, sum.peak = m.use, m.peak
		sum.peak[cell.CPU] = m.usualPeakCPU()
		return sum, true
	}
	if t.stage != reserved && t.stage != vacating {
		return sum, false
	}
	for tenant := range a.tenants[t.id()] {
		part, _ := a.measure(tenant)
		sum.use, sum.peak, sum.optOut = sum.use.Plus(part.use), sum.peak.Plus(part.peak), sum.optOut || part.optOut
		if part.started.After(sum.started) {
			sum.started = part.started
		}
	}
	return sum, true
}

func (t *task) lends() bool { return t.takesProdRoom() && !t.placement.Stopping() }

// withdrawLoan is for a placement that is stopping, or whose launch has ended.
func (a *agent) withdrawLoan(t *task) {
	if t.takesProdRoom() && a.lending.reclaimed != (cell.Amount{}) {
		a.lending.stale = true
	}
}

// reviseLending runs the estimator if anything has changed, and returns the usage to report, or else nil.
func (a *agent) reviseLending() *cell.Usage {
	l := &a.lending
	if !l.stale || len(l.unheard) > 0 {
		return nil
	}
	l.stale = false
	usage := &cell.Usage{}
	var running []*task
	var lenders []reclaim.Task
	var limits, used cell.Amount
	for t := range a.room.holders {
		m, ok := a.measure(t)
		if !ok {
			continue
		}
		running = append(running, t)
		usage.PlacementIds = append(usage.PlacementIds, t.id())
		usage.CpuMillis, usage.RamBytes = append(usage.CpuMillis, m.use[cell.CPU]), append(usage.RamBytes, m.use[cell.RAM])
		usage.PeakCpuMillis, usage.PeakRamBytes = append(usage.PeakCpuMillis, m.peak[cell.CPU]), append(usage.PeakRamBytes, m.peak[cell.RAM])
		if a.tree != nil && t.lends() {
			// One that was started without a cgroup could not be defended.
			loose := t.meter != nil && t.meter.group == nil
			lenders = append(lenders, reclaim.Task{
				ID: t.id(), Job: t.spec().JobName(), Limit: t.need(), Usage: m.use, Started: m.started, OptOut: m.optOut || loose,
			})
			limits, used = limits.Plus(t.need()), used.Plus(m.use)
		}
	}
	now := time.Now()
	l.estimator.Observe(now, lenders)
	if reclaimed := a.lendable(limits, used); reclaimed != l.reclaimed {
		l.reclaimed, a.room.stale = reclaimed, true
	}
	usage.Reclaimed = l.reclaimed.Resources()
	for _, t := range running {
		reserved := t.need()
		if a.tree != nil && t.lends() {
			reserved = l.estimator.Reservation(t.id())
		}
		usage.ReservedCpuMillis, usage.ReservedRamBytes = append(usage.ReservedCpuMillis, reserved[cell.CPU]), append(usage.ReservedRamBytes, reserved[cell.RAM])
	}
	if len(lenders) > 0 && now.Sub(l.saved) > historyInterval {
		a.saveHistory()
	}
	return usage
}

// lendable is as much of the estimate as could be taken back, and would not be at once.
func (a *agent) lendable(limits, used cell.Amount) cell.Amount {
	amount := a.lending.estimator.Reclaimed()
	amount[cell.RAM] = min(amount[cell.RAM], limits[cell.RAM]-used[cell.RAM]-2*defenceMargin(limits[cell.RAM]))
	if a.tree == nil || !a.tree.SharesCPU() {
		amount[cell.CPU] = 0
	}
	for d, step := range lendingSteps {
		amount[d] = max(amount[d], 0) / step * step
	}
	return amount
}

func (a *agent) saveHistory() {
	a.lending.saved = time.Now()
	if history, err := a.lending.estimator.MarshalBinary(); err == nil {
		a.store.set([]byte{kindHistory}, history)
	} else {
		a.log.Warn("could not save the history of usage", "error", err)
	}
}

func (a *agent) restoreHistory(history []byte) {
	a.lending.saved = time.Now()
	if history == nil {
		return
	}
	if err := a.lending.estimator.UnmarshalBinary(history); err != nil {
		a.log.Warn("the history of usage cannot be read, and is learnt anew", "error", err)
	}
}
