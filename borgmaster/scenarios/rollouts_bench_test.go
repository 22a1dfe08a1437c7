package scenarios

import (
	"fmt"
	"testing"
	"time"

	"borgcell/borgmaster/control"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// BenchmarkStepDuringALargeRollout is what the commit loop pays every 100 ms while a quarter of a large service waits for successors to turn healthy.
func BenchmarkStepDuringALargeRollout(b *testing.B) {
	w := newWorld(b, schedulers.Service)
	w.unverified = true
	w.must(func(tx *state.Tx) {
		for i := range 2000 {
			_ = tx.Register(fmt.Sprint("m", i), "key", "host:1", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 64_000, RamBytes: 256 * cell.GiB}})
		}
	})
	submit := func(command string) *state.Job {
		spec := &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "large", Shell: command, Replicas: new(uint32(100_000))}
		if _, err := w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, AllowDisruption: true}); err != nil {
			b.Fatal(err)
		}
		return w.cell.JobNamed(admin + "/large")
	}
	submit("v1")
	w.settle()
	for job := submit("v2"); job.Placed.Starting < 25_000; w.schedule() {
		w.now = w.now.Add(time.Second)
		w.must(control.Step)
	}
	for b.Loop() {
		w.now = w.now.Add(100 * time.Millisecond)
		tx := w.cell.Begin(w.now)
		tx.ExtendDeadlines()
		control.Step(tx)
		tx.Commit()
	}
}
