package scenarios

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// Healthy services are strewn over a cell, which then gets large tasks and a new zone, while plans grow stale.
func TestMovesGoUnnoticedAndComeToAnEnd(t *testing.T) {
	t.Parallel()
	repacks := 0
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Batch)
		addMachine := func(zone string) {
			info := &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 4000, RamBytes: 8 * cell.GiB}, Attrs: map[string]string{"zone": zone}}
			w.must(func(tx *state.Tx) { _ = tx.Register(fmt.Sprint("m", tx.MachineCount()), "key", "host:1", info) })
		}
		submit := func(kind cell.JobSpec_Kind, replicas uint32, cpu int64, shape func(*cell.JobSpec)) {
			spec := &cell.JobSpec{Kind: kind, Name: fmt.Sprint("j", len(w.jobs())), Shell: "true", Replicas: &replicas, Resources: &cell.Resources{CpuMillis: cpu}}
			shape(spec)
			if _, err := w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}}); err != nil {
				t.Fatal(err)
			}
		}
		for i := range rapid.IntRange(3, 5).Draw(t, "machines") {
			addMachine(fmt.Sprint(i % 2))
		}
		for range rapid.IntRange(1, 3).Draw(t, "services") {
			submit(cell.JobSpec_SERVICE, rapid.Uint32Range(3, 5).Draw(t, "replicas"), 100*rapid.Int64Range(2, 7).Draw(t, "cpu"), func(spec *cell.JobSpec) {
				spec.Health, spec.NoRepack = &cell.HealthCheck{}, rapid.IntRange(0, 5).Draw(t, "opts out") == 5
				spec.Spread = rapid.SampledFrom([][]string{nil, {"zone"}}).Draw(t, "spread")
				spec.MaxPerMachine = rapid.SampledFrom([]uint32{0, 0, 2}).Draw(t, "max_per_machine")
			})
		}
		w.settle()
		services, start := w.jobs(), len(w.feed)
		rival := func(t *rapid.T) {
			submit(cell.JobSpec_BATCH, rapid.Uint32Range(1, 4).Draw(t, "filler"), 1500, func(*cell.JobSpec) {})
		}
		submit(cell.JobSpec_SERVICE, rapid.Uint32Range(1, 2).Draw(t, "large"), 100*rapid.Int64Range(36, 40).Draw(t, "cpu"), func(*cell.JobSpec) {})
		tick := func(by time.Duration) {
			w.advance(by)
			w.schedule()
			w.obey()
			for _, job := range services {
				if serving := len(w.servingTasks(job)); serving < int(job.Replicas) {
					t.Fatalf("only %d of the %d tasks of %s serve", serving, job.Replicas, job.Name)
				}
			}
		}
		for range 8 {
			switch rapid.IntRange(0, 5).Draw(t, "meanwhile") {
			case 4:
				w.advance(6 * time.Second)
				w.plan(w.workers[0])
				rival(t)
				w.plan(w.workers[1])
				w.offer(w.workers[1])
				w.offer(w.workers[0])
			case 5:
				addMachine("new")
			}
			tick(3 * time.Second)
		}
		for rounds, quiet := 0, 0; quiet < 3; rounds++ {
			last := w.cell.Meta().LastId
			if tick(6 * time.Minute); w.cell.Meta().LastId == last {
				quiet++
			} else if quiet = 0; rounds > 40 {
				t.Fatal("tasks are moved without end")
			}
		}
		for _, changes := range w.feed[start:] {
			for _, event := range changes.Events {
				job := w.cell.JobNamed(event.Job)
				switch {
				case event.Kind == "replacing" && job.Spec.NoRepack:
					t.Fatalf("%s opted out, and was moved", job.Name)
				case event.Kind == "repack":
					t.Fatalf("a plan that was granted did not work out: %s", event.Message)
				case event.Kind == "repacking":
					repacks++
					if !slices.ContainsFunc(job.PlacementsByIndex(), (*cell.Placement).Serving) {
						t.Fatalf("tasks were moved for %s in vain", job.Name)
					}
				}
			}
		}
	})
	if repacks == 0 {
		t.Error("no case needed a repack")
	}
}
