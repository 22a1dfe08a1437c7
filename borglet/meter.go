package borglet

import (
	"time"

	"borgcell/borglet/isolate"
	"borgcell/borglet/keeper"
	"borgcell/cell"
)

// meter is what has been measured of a running launch.
type meter struct {
	// group is nil for a launch without a cgroup, which is found by its session.
	group   *isolate.Group
	session int
	started time.Time

	// sampled is when cpuTime was read, or zero before the first sample.
	sampled time.Time
	cpuTime time.Duration
	// idle means that it did not run between its last two samples, and so cannot have grown.
	idle      bool
	use, peak cell.Amount
	// steadyCPU is the most that it kept up for three samples in a row, of which earlierCPU holds the first two.
	steadyCPU  int64
	earlierCPU [2]int64

	disk      diskMeter
	condemned *keeper.Verdict
}

func newMeter(process keeper.Process) *meter {
	return &meter{group: process.Group, session: process.PID, started: time.UnixMilli(process.StartedMS)}
}

// processes may be called off the loop. Without a cgroup it knows only the main one.
func (m *meter) processes() []int {
	if m.group == nil {
		return []int{m.session}
	}
	return m.group.Processes()
}

// millicores is the rate at which CPU time was spent.
func millicores(spent, over time.Duration) int64 {
	return int64(1000 * max(spent, 0).Seconds() / max(over, time.Millisecond).Seconds())
}

// recordCPU returns the time spent since the last sample.
func (m *meter) recordCPU(now time.Time, total time.Duration) time.Duration {
	spent, since := max(total-m.cpuTime, 0), m.sampled
	if since.IsZero() {
		since = m.started
	}
	rate := millicores(spent, now.Sub(since))
	m.sampled, m.cpuTime, m.idle = now, max(total, m.cpuTime), spent == 0
	m.use[cell.CPU], m.peak[cell.CPU] = rate, max(m.peak[cell.CPU], rate)
	m.steadyCPU = max(m.steadyCPU, min(rate, m.earlierCPU[0], m.earlierCPU[1]))
	m.earlierCPU = [2]int64{m.earlierCPU[1], rate}
	return spent
}

func (m *meter) record(d cell.Dimension, bytes int64) {
	m.use[d], m.peak[d] = bytes, max(m.peak[d], bytes)
}

// usualPeakCPU leaves out spikes.
func (m *meter) usualPeakCPU() int64 {
	return max(m.steadyCPU, millicores(m.cpuTime, m.sampled.Sub(m.started)))
}

// peakOf joins the samples of an ended launch, if there are any, to the kernel's account, which misses no spike of memory.
func peakOf(m *meter, process keeper.Process) *cell.Resources {
	var peak cell.Amount
	if m != nil {
		peak = m.peak
	}
	if account := process.Account; account != nil && process.StartedMS != 0 {
		life := time.Duration(process.End.AtMS-process.StartedMS) * time.Millisecond
		peak[cell.CPU] = max(peak[cell.CPU], millicores(account.CPU, life))
		peak[cell.RAM] = max(peak[cell.RAM], account.PeakRAM)
		if account.OverRAM {
			peak[cell.RAM] = process.Group.Limits.RAM
		}
	}
	if peak == (cell.Amount{}) {
		return nil
	}
	return peak.Resources()
}
