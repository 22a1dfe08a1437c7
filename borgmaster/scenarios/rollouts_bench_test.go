package scenarios

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borgmaster/control"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// BenchmarkStepDuringALargeRollout is what the commit loop pays every 100 ms while a quarter of a large service waits for successors to turn healthy.
func BenchmarkStepDuringALargeRollout(b *testing.B) {
	w := newWorld(b)
	w.unverified = true
	w.must(func(tx *state.Tx) {
		for i := range 2000 {
			_ = tx.Register(fmt.Sprint("m", i), "key", "host:1", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 64_000, RamBytes: 256 * cell.GiB}})
		}
	})
	submit := func(command string) *state.Job {
		spec := &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "large", Shell: command, Update: &cell.Update{Deadline: durationpb.New(cell.Day)}, Replicas: new(uint32(100_000))}
		if _, err := w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, AllowDisruption: true}); err != nil {
			b.Fatal(err)
		}
		return w.cell.JobNamed(admin + "/large")
	}
	place := func(job *state.Job) {
		w.must(func(tx *state.Tx) {
			for index, ok := job.NextPending(0); ok; index, ok = job.NextPending(index + 1) {
				tx.Place(state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: fmt.Sprint("m", index%2000)})
			}
		})
	}
	place(submit("v1"))
	w.obey()
	for job := submit("v2"); job.Placed.Starting < 25_000; place(job) {
		w.now = w.now.Add(time.Second)
		w.must(control.Step)
	}
	for b.Loop() {
		w.now = w.now.Add(100 * time.Millisecond)
		tx := w.cell.Begin(w.now)
		control.Step(tx)
		tx.Commit()
	}
}
