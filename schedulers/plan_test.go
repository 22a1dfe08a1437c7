package schedulers

import (
	"fmt"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// BenchmarkPlan times a scheduler and the committer's check, without a store, for jobs of several shapes.
func BenchmarkPlan(b *testing.B) {
	const machines, tasks = 5000, 50_000
	for name, shape := range map[string]func(job int, spec *cell.JobSpec){
		"one array":     func(_ int, spec *cell.JobSpec) { spec.Replicas = new(uint32(tasks)) },
		"one service":   func(_ int, spec *cell.JobSpec) { spec.Kind, spec.Replicas = cell.JobSpec_SERVICE, new(uint32(tasks)) },
		"services":      func(_ int, spec *cell.JobSpec) { spec.Kind = cell.JobSpec_SERVICE },
		"spread":        func(_ int, spec *cell.JobSpec) { spec.Kind, spec.Spread = cell.JobSpec_SERVICE, []string{"zone"} },
		"all different": func(job int, spec *cell.JobSpec) { spec.Resources.CpuMillis += int64(job) },
	} {
		b.Run(name, func(b *testing.B) {
			policy, start := Batch, state.New()
			tx := start.Begin(time.Now())
			tx.Found("local", identity.Identity{Name: "admin"})
			err := tx.Run("admin", func(tx *state.Tx) (err error) {
				for i := 0; i < machines && err == nil; i++ {
					err = tx.Register(fmt.Sprint("m", i), "key", "host:1", &cell.MachineInfo{
						Capacity: &cell.Resources{CpuMillis: 32_000, RamBytes: 128 * cell.GiB}, Attrs: map[string]string{"zone": fmt.Sprint(i % 3)},
					})
				}
				for job, left := 0, tasks; left > 0 && err == nil; job++ {
					spec := &cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: fmt.Sprint("j", job), Replicas: new(uint32(100)), Resources: &cell.Resources{CpuMillis: 100}}
					if shape(job, spec); spec.Kind == cell.JobSpec_SERVICE {
						policy = Service
					}
					_, err = tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec.WithDefaults("admin")}}})
					left -= int(*spec.Replicas)
				}
				return err
			})
			if tx.Commit(); err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				live, scheduler, placed := start.Clone(), New(policy, start.Clone(), 1), 0
				for proposal := scheduler.Plan(time.Now()); !proposal.Empty(); proposal = scheduler.Plan(time.Now()) {
					tx := live.Begin(time.Now())
					placed += tx.Accept(proposal).Placed
					scheduler.Observe(tx.Commit())
				}
				if placed != tasks {
					b.Fatalf("placed %d tasks", placed)
				}
			}
			b.ReportMetric(float64(b.N*tasks)/b.Elapsed().Seconds(), "tasks/s")
		})
	}
}
