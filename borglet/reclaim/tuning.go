package reclaim

import (
	"time"

	"borgcell/cell"
)

// resources counts the dimensions that are reclaimed, which are the first: CPU and RAM.
const resources = cell.RAM + 1

// A day is remembered as the peak of each of its slots.
const (
	slotLength  = 15 * time.Minute
	slotsPerDay = int(24 * time.Hour / slotLength)
	// A prediction covers the slots just gone, and those that came next yesterday.
	slotsBehind = int(4 * time.Hour / slotLength)
	slotsAhead  = int(30 * time.Minute / slotLength)
)

const (
	// halvingsPerWindow is how fast a level sinks towards the usage.
	halvingsPerWindow = 4
	// peakHalfLife is long enough to remember Friday on Monday.
	peakHalfLife = 4 * 24 * time.Hour
	// learningTime is how long a task is watched before its history is taken at face value.
	learningTime = 2 * 24 * time.Hour
	// growth allows for a peak that is higher than the last.
	growth = 1.05
)

// tuning has what differs between resources.
var tuning = [resources]struct {
	// swing is further growth of the part of a peak that is above the mean, so a steady task has none.
	swing float64
	// burst is how much of the way back to its long-term peak a job may go without warning.
	burst float64
	// margin is the share of its limit that every task keeps on top of its predicted peak.
	margin float64
	// learningMargin is a further share of a new task's limit, which runs out over learningTime.
	learningMargin float64
	// averaging is the time over which usage is averaged before it is remembered. A moment's
	// shortage of CPU only throttles, whereas one of memory evicts, so memory's every peak counts.
	averaging time.Duration
}{
	cell.CPU: {swing: 0.35, burst: 0.75, margin: 0.01, learningMargin: 0.1, averaging: time.Minute},
	cell.RAM: {swing: 0.1, burst: 0.65, margin: 0.02, learningMargin: 0.06},
}
