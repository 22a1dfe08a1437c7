package schedulers

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"borgcell/cell"
)

const benchMachines = 5000

// load is a workload to time. Its jobs have 100 small tasks each, unless shape changes that.
type load struct {
	name   string
	policy Policy
	shape  func(job int, spec *cell.JobSpec)
	// prepare is not timed, and neither is the placing of what it submits.
	prepare func(*bed)
}

func alike(int, *cell.JobSpec) {}

func different(job int, spec *cell.JobSpec) { spec.Resources.CpuMillis += int64(job) }

func replicas(count uint32) func(int, *cell.JobSpec) {
	return func(_ int, spec *cell.JobSpec) { spec.Replicas = &count }
}

func fillNineTenths(bed *bed) {
	bed.submit(&cell.JobSpec{Name: "filler", Replicas: new(uint32(benchMachines * 9 / 10)), Resources: &cell.Resources{CpuMillis: 32_000, RamBytes: 64 * cell.GiB}})
}

// BenchmarkPlan times a scheduler and the committer's check, without a store.
func BenchmarkPlan(b *testing.B) {
	const tasks = 50_000
	for _, l := range []load{
		{"batch jobs", Batch, alike, nil},
		{"one array", Batch, replicas(tasks), nil},
		{"single tasks", Batch, replicas(1), nil},
		{"services", Service, alike, nil},
		{"one service", Service, replicas(tasks), nil},
		{"spread", Service, func(_ int, spec *cell.JobSpec) { spec.Spread = []string{"zone"} }, nil},
		{"all different", Batch, different, nil},
		{"all different and constrained", Batch, func(job int, spec *cell.JobSpec) {
			different(job, spec)
			spec.Constraints = []string{fmt.Sprintf(`attrs.zone != "%d" && attrs.rack != "%d"`, job%3, job)}
		}, nil},
		{"gpu shares", Batch, func(job int, spec *cell.JobSpec) { spec.Resources.GpuMillis = int64(100 + job%10*50) }, nil},
		{"nine tenths full", Batch, func(job int, spec *cell.JobSpec) { different(job%100, spec) }, fillNineTenths},
		{"beside 100000 that fit nowhere", Batch, alike, func(bed *bed) {
			for job := range 1000 {
				bed.submit(&cell.JobSpec{Name: fmt.Sprint("huge", job), Replicas: new(uint32(100)), Resources: &cell.Resources{CpuMillis: int64(33_000 + job)}})
			}
		}},
	} {
		b.Run(l.name, func(b *testing.B) { l.run(b, tasks) })
	}
}

// BenchmarkShortcuts does without each of Borg's three, for small services in a cell that is nine tenths full.
func BenchmarkShortcuts(b *testing.B) {
	for _, without := range []string{"nothing", "cache", "classes", "sampling", "cache classes sampling"} {
		l := load{policy: Service, prepare: func(bed *bed) {
			fillNineTenths(bed)
			bed.schedule()
			if bed.scheduler.scores.off = strings.Contains(without, "cache"); strings.Contains(without, "sampling") {
				bed.scheduler.policy.Candidates = 2 * benchMachines
			}
		}}
		l.shape = func(job int, spec *cell.JobSpec) {
			spec.Replicas, spec.Resources.RamBytes = new(uint32(1+job%2*2)), cell.DefaultRAM
			if strings.Contains(without, "classes") { // A byte is enough to make a class of its own.
				spec.Resources.RamBytes += int64(job)
			}
		}
		b.Run("without "+without, func(b *testing.B) { l.run(b, 10_000) })
	}
}

func (l load) run(b *testing.B, tasks int) {
	for b.Loop() {
		b.StopTimer()
		var specs []*cell.JobSpec
		for left := tasks; left > 0; {
			spec := &cell.JobSpec{Name: fmt.Sprint("j", len(specs)), Replicas: new(uint32(100)), Resources: &cell.Resources{CpuMillis: 100}}
			l.shape(len(specs), spec)
			specs, left = append(specs, spec), left-int(*spec.Replicas)
		}
		bed, capacity := newBed(b, l.policy, 1), &cell.Resources{CpuMillis: 32_000, RamBytes: 128 * cell.GiB}
		if specs[0].Resources.GpuMillis > 0 {
			capacity.GpuMillis = 4 * cell.WholeGPU
		}
		for i := range benchMachines {
			bed.addMachine(fmt.Sprint("m", i), &cell.MachineInfo{Capacity: capacity, Attrs: map[string]string{"zone": fmt.Sprint(i % 3), "rack": fmt.Sprint(i / 40)}})
		}
		if l.prepare != nil {
			l.prepare(bed)
			bed.schedule()
		}
		for _, spec := range specs {
			bed.submit(spec)
		}
		runtime.GC()
		b.StartTimer()
		if placed := bed.schedule(); placed != tasks {
			b.Fatalf("placed %d tasks", placed)
		}
	}
	b.ReportMetric(float64(b.N*tasks)/b.Elapsed().Seconds(), "tasks/s")
}
