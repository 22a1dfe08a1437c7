package scenarios

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"borgcell/borgmaster/whatif"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

// A mixedCell is nearly full, of machines and tasks of several sizes and priorities.
type mixedCell struct {
	*world
	random *rand.Rand
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func newMixedCell(t *testing.T, seed uint64, machines int) mixedCell {
	c := mixedCell{newWorld(t, schedulers.Service, schedulers.Batch), rand.New(rand.NewPCG(seed, 0))}
	c.unverified = true
	c.must(func(tx *state.Tx) {
		for _, owner := range []string{"ann", "bob"} {
			_, _ = tx.SetQuota(&api.SetQuotaRequest{Owner: owner, Band: "monitoring"})
		}
		for i := range machines {
			cores := oneOf[int64](c.random, 4, 8, 16)
			_ = tx.Register(fmt.Sprint("m", i), "key", "here", &cell.MachineInfo{
				Capacity: &cell.Resources{CpuMillis: cores * 1000, RamBytes: cores * 2 * cell.GiB}, PortLow: 20000, PortHigh: 21000,
				Attrs: map[string]string{"zone": oneOf(c.random, "a", "b", "c")},
			})
		}
	})
	for i, asked := 0, int64(0); asked < c.cell.Capacity()[cell.CPU]; i++ {
		spec := c.anyJob(fmt.Sprint("j", i), oneOf[uint32](c.random, 0, 50, 100, 100, 110, 120, 200), 1+c.random.IntN(machines))
		spec.Gang = spec.Kind == cell.JobSpec_BATCH && spec.GetReplicas() <= 4 && c.random.IntN(2) == 0
		c.up(spec)
		asked += spec.Resources.CpuMillis * int64(spec.GetReplicas())
	}
	return c
}

func (c mixedCell) anyJob(name string, priority uint32, replicas int) *cell.JobSpec {
	spec := &cell.JobSpec{
		Kind: cell.JobSpec_BATCH, Name: name, Owner: oneOf(c.random, "ann", "bob"), Shell: "true", Priority: &priority, Replicas: new(uint32(replicas)), NoRepack: cell.IsProd(priority),
		Resources:   &cell.Resources{CpuMillis: oneOf[int64](c.random, 500, 1000, 2000, 3000), RamBytes: oneOf[int64](c.random, 1, 2, 4) * cell.GiB},
		Constraints: oneOf(c.random, nil, nil, nil, []string{`attrs.zone != "a"`}), MaxPerMachine: oneOf[uint32](c.random, 0, 0, 2),
	}
	if cell.IsProd(priority) {
		spec.Kind, spec.Ports, spec.Spread = cell.JobSpec_SERVICE, oneOf(c.random, nil, []*cell.Port{{Name: "http"}}), oneOf(c.random, nil, []string{"zone"})
	}
	return spec.WithDefaults(admin)
}

// up returns how many tasks of each priority are evicted before the cell has settled.
func (c mixedCell) up(spec *cell.JobSpec) map[uint32]uint32 {
	from, evicted := len(c.feed), map[string]uint32{}
	if _, err := c.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}}); err != nil {
		c.t.Fatalf("%v", err)
	}
	c.settle()
	c.now = c.now.Add(time.Minute)
	for _, changes := range c.feed[from:] {
		for _, event := range changes.Events {
			if event.Kind == "evicted" {
				evicted[cell.TaskName(event.Job, event.GetIndex())] = c.cell.JobNamed(event.Job).Spec.GetPriority()
			}
		}
	}
	byPriority := map[uint32]uint32{}
	for _, priority := range evicted {
		byPriority[priority]++
	}
	return byPriority
}

func (c mixedCell) foresee(spec *cell.JobSpec) (forecast *api.JobForecast, evicted map[uint32]uint32) {
	request := &api.WhatIfRequest{Submit: []*api.SubmitRequest{{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}}}}
	reply, err := whatif.Answer(context.Background(), c.cell.Clone(), whatif.Question{WhatIfRequest: request, User: admin, Now: c.now, Seed: c.random.Uint64()})
	if err != nil || reply.Incomplete {
		c.t.Fatalf("%v, %v", reply, err)
	}
	evicted = map[uint32]uint32{}
	for _, e := range reply.Evictions {
		evicted[e.Priority] = e.Tasks
	}
	return reply.Jobs[0], evicted
}

var whatIfCells = flag.Int("whatif.cells", 16, "how many cells of each size what-if is compared with")

// The cell's schedulers and the simulation's draw different samples, so in a cell that is larger than a sample they may choose other victims.
func TestWhatIfForeseesTheEvictions(t *testing.T) {
	for _, machines := range []int{6, 16, 60} {
		t.Run(fmt.Sprint(machines, " machines"), func(t *testing.T) {
			t.Parallel()
			evicting, differing, victims, misjudged := 0, 0, 0, 0
			for seed := range uint64(*whatIfCells) {
				c := newMixedCell(t, seed, machines)
				spec := c.anyJob("new", oneOf[uint32](c.random, 110, 120, 360), 1+c.random.IntN(machines))
				forecast, foreseen := c.foresee(spec)
				evicted := c.up(spec)
				if pending := c.cell.JobNamed(spec.JobName()).Pending(); pending != forecast.Pending {
					t.Errorf("seed %d: %d tasks are pending, and the forecast was %v", seed, pending, forecast)
				}
				if len(evicted)+len(foreseen) > 0 {
					evicting++
				}
				if !maps.Equal(evicted, foreseen) {
					differing++
				}
				for priority := range uint32(400) {
					victims, misjudged = victims+int(evicted[priority]), misjudged+int(max(evicted[priority], foreseen[priority])-min(evicted[priority], foreseen[priority]))
				}
			}
			t.Logf("%d of the %d jobs that evict had other victims than foreseen; the counts by priority were off by %d of %d tasks", differing, evicting, misjudged, victims)
			if evicting < *whatIfCells/2 || differing > evicting/3 || misjudged > victims/10 {
				t.Error("that is too many, or too few evict to tell")
			}
		})
	}
}

func TestAsManyMoreTasksFitAsWhatIfSays(t *testing.T) {
	t.Parallel()
	for seed := range uint64(*whatIfCells) {
		c := newMixedCell(t, seed, 8)
		spec := c.anyJob("new", oneOf[uint32](c.random, 120, 360), 1)
		c.up(spec)
		forecast, _ := c.foresee(spec)
		job := c.cell.JobNamed(spec.JobName())
		// grow reports whether anything had to be evicted.
		grow := func(by uint32) bool {
			spec = proto.CloneOf(spec)
			spec.Replicas = new(1 + by)
			return len(c.up(spec)) > 0
		}
		if forecast.Pending > 0 {
			continue
		}
		if grow(forecast.More.WithoutEvicting) || job.Pending() > 0 {
			t.Errorf("seed %d: fewer fit without evicting than %v", seed, forecast.More)
		}
		if grow(forecast.More.ByEvicting + 1); job.Pending() != 1 {
			t.Errorf("seed %d: one more than %v leaves %d pending", seed, forecast.More, job.Pending())
		}
	}
}
