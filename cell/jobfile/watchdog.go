package jobfile

import (
	"fmt"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"go.starlark.net/starlark"

	"borgcell/cell"
)

// Starlark counts only steps, and a single one, such as str() of a list that holds itself twice over many levels, can take any time and memory.
const (
	maxMemory = cell.GiB
	// maxStack is reached by values that lie some hundred thousand deep in each other. Go would die of 16 times as much.
	maxStack = 64 * cell.MiB
	maxTime  = 30 * time.Second

	watchInterval = 2 * time.Millisecond
	// stepGrace is how long the step that went over a limit has to end, which tells its line.
	stepGrace = 200 * time.Millisecond
)

// A budget is what an evaluation may take.
type budget struct {
	memory int64
	time   time.Duration
}

// A watchdog ends an evaluation that is over its budget. It goes by the memory of the whole process.
type watchdog struct {
	budget
	// packing stops the clock: large packages take their time.
	packing atomic.Bool
}

// watch runs evaluate, which uses thread. If it has to leave that running, it returns why, and the program should soon exit.
func (w *watchdog) watch(thread *starlark.Thread, evaluate func()) (abandoned string) {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	measure := func() (heap, stacks int64) {
		metrics.Read(samples)
		return int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64())
	}
	heapBefore, stacksBefore := measure()
	done := make(chan struct{})
	go func() {
		defer close(done)
		evaluate()
	}()
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var spent time.Duration
	var reason string
	for last := time.Now(); reason == ""; last = time.Now() {
		select {
		case <-done:
			return ""
		case <-ticker.C:
		}
		if !w.packing.Load() {
			spent += min(time.Since(last), time.Second) // A longer gap was Ctrl-Z.
		}
		switch heap, stacks := measure(); {
		case heap-heapBefore > w.memory:
			reason = fmt.Sprintf("it is over the limit of %s of memory", cell.FormatSize(w.memory))
		case stacks-stacksBefore > maxStack:
			reason = fmt.Sprintf("its values lie so deep in each other that it is over the limit of %s of stack", cell.FormatSize(maxStack))
		case spent > w.time:
			reason = fmt.Sprintf("it is over the limit of %s", w.time)
		}
	}
	thread.Cancel(reason)
	select {
	case <-done:
		return ""
	case <-time.After(stepGrace):
		return reason
	}
}
