//go:build linux

package faults_test

import (
	"fmt"
	"sync"

	"borgcell/cell"
)

// promises are what the cell has told its clients. The checks read them between rounds, when no client runs.
type promises struct {
	mu sync.Mutex
	// batches has the count of tasks of each batch job that must run and succeed.
	batches map[string]uint32
	// absent jobs were refused.
	absent map[string]bool
	// logged counts the writes that must be in the history.
	logged map[entry]int
	// webReplicas belongs to the one client that scales web.
	webReplicas uint32
}

// entry is an event without its time.
type entry struct{ subject, kind, message string }

func (p *promises) start() {
	p.batches, p.absent, p.logged, p.webReplicas = map[string]uint32{}, map[string]bool{}, map[entry]int{}, 1
}

func (p *promises) expect(job, kind, message string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.logged[entry{job, kind, message}]++
}

func (p *promises) admitted(spec *cell.JobSpec, version uint32) {
	p.expect(spec.JobName(), "submitted", fmt.Sprintf("version %d, %s", version, cell.Count(spec.GetReplicas(), "task")))
	p.mu.Lock()
	defer p.mu.Unlock()
	if spec.Kind == cell.JobSpec_BATCH {
		p.batches[spec.JobName()] = spec.GetReplicas()
	}
}

func (p *promises) refused(job string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.absent[job] = true
}
