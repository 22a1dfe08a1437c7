package scenarios

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

func TestTeamsWithDeepBacklogsSettleAtTheirWeights(t *testing.T) {
	shape := func(cpu, gib int64) *cell.Resources { return &cell.Resources{CpuMillis: cpu, RamBytes: gib * cell.GiB} }
	for _, c := range []struct{ ann, bob *cell.Resources }{
		{shape(1000, 1), shape(500, 4)},
		{shape(500, 4), shape(1000, 1)},
		{shape(500, 1), shape(2000, 2)},
		{shape(2000, 2), shape(500, 1)},
		{shape(1000, 6), shape(250, 2)},
	} {
		t.Run(fmt.Sprint(c.ann.Amount(), " against ", c.bob.Amount()), func(t *testing.T) {
			t.Parallel()
			w, random := newWorld(t, schedulers.Batch), rand.New(rand.NewPCG(1, 2))
			w.unverified = true
			w.must(func(tx *state.Tx) {
				_ = tx.SetTeam(&api.SetTeamRequest{Name: "ann", Weight: new(2.0)})
				for i := range 3 {
					_ = tx.Register(fmt.Sprint("m", i), "key", "host:1", &cell.MachineInfo{Capacity: shape(16_000, 64)})
				}
			})
			for _, job := range []*cell.JobSpec{{Owner: "bob", Resources: c.bob}, {Owner: "ann", Resources: c.ann}} {
				job.Kind, job.Name, job.Shell, job.Replicas = cell.JobSpec_BATCH, "backlog", "x", new(uint32(100_000))
				if _, err := w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{job}}}); err != nil {
					t.Fatal(err)
				}
				w.settle() // The first has the whole cell when the second arrives.
			}
			const warmUp, steps = 400, 2000
			var ann, bob float64
			for step := range warmUp + steps {
				running := w.placements()
				w.end(running[random.IntN(len(running))], &cell.Exit{Code: new(int32(0))})
				w.advance(100 * time.Millisecond)
				if w.settle(); step >= warmUp {
					a, b, all := w.cell.JobNamed("ann/backlog").Used, w.cell.JobNamed("bob/backlog").Used, w.cell.Capacity()
					ann, bob = ann+a.DominantShare(all)/steps, bob+b.DominantShare(all)/steps
				}
			}
			// At the fair point ann's share is twice bob's, and together they use up some resource.
			all, a, b := w.cell.Capacity(), c.ann.Amount(), c.bob.Amount()
			fair := math.Inf(1)
			for _, d := range []cell.Dimension{cell.CPU, cell.RAM} {
				fair = min(fair, float64(all[d])/(2*float64(a[d])/a.DominantShare(all)+float64(b[d])/b.DominantShare(all)))
			}
			t.Logf("ann has %.3f of a fair %.3f, and bob %.3f of %.3f", ann, 2*fair, bob, fair)
			if math.Abs(ann/(2*fair)-1) > 0.05 || math.Abs(bob/fair-1) > 0.05 {
				t.Error("that is not within 5%")
			}
		})
	}
}
