// Package pacer sets how much garbage a master lets gather between collections.
//
// Most of a master's memory is connections and records that live long, so a collection costs
// much and Go's default keeps twice what is live. A master is quiet nearly always, and can then
// afford to collect often. In a burst of work it borrows memory for speed, and gives it back after.
package pacer

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"borgcell/cell"
)

const (
	interval = 100 * time.Millisecond
	// busyBytes in one interval is more than polling ten thousand machines allocates.
	busyBytes = 3 * cell.MiB
	calmAfter = 5 * time.Second
	// worthReturning is the least memory for which a collection is forced.
	worthReturning = 64 * cell.MiB
)

// headroom returns how far the heap may grow beyond what is live.
func headroom(live int64, busy bool) int64 {
	if busy {
		return max(min(live, cell.GiB), live/2, 128*cell.MiB)
	}
	return max(live/5, 32*cell.MiB)
}

// Run paces the collector until ctx ends, unless the operator does that with GOGC.
func Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var last usage
	var busyUntil time.Time
	for percent, wasBusy := 100, false; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		now := measure()
		if now.allocated-last.allocated > busyBytes {
			busyUntil = time.Now().Add(calmAfter)
		}
		last = now
		busy := time.Now().Before(busyUntil)
		room := headroom(now.live, busy)
		if next := int(100 * room / max(now.live, 4*cell.MiB)); next != percent { // Setting it stops the world.
			percent = next
			debug.SetGCPercent(percent)
		}
		if wasBusy && !busy && now.held-now.live-room > worthReturning {
			debug.FreeOSMemory()
			last = measure()
		}
		wasBusy = busy
	}
}

type usage struct {
	// allocated only rises. live counts stacks, as the collector does, and held is what the system has given.
	allocated, live, held int64
}

func measure() usage {
	samples := []metrics.Sample{
		{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	value := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return usage{allocated: value(0), live: value(1) + value(2), held: value(3) - value(4)}
}
