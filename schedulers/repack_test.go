package schedulers

import (
	"fmt"
	"testing"

	"borgcell/cell"
)

// BenchmarkRepackReview times the search that a full cell pays for every few seconds: every machine could be cleared, and no task has anywhere to go.
func BenchmarkRepackReview(b *testing.B) {
	bed := newBed(b, Service, 1)
	for i := range benchMachines {
		bed.addMachine(fmt.Sprint("m", i), &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 20_000, RamBytes: 128 * cell.GiB}})
	}
	for i := range benchMachines * 20 / 100 {
		bed.submit(&cell.JobSpec{Name: fmt.Sprint("j", i), Replicas: new(uint32(100)), Resources: &cell.Resources{CpuMillis: 1000}, Health: &cell.HealthCheck{}})
	}
	bed.schedule()
	for job := range bed.cell.Jobs() {
		bed.report(job, &cell.Progress{Phase: cell.Progress_RUNNING})
	}
	for i := range 100 {
		bed.submit(&cell.JobSpec{Name: fmt.Sprint("large", i), Resources: &cell.Resources{CpuMillis: int64(10_000 + i)}})
	}
	bed.schedule()
	for b.Loop() {
		bed.now = bed.now.Add(reviewInterval)
		if placed := bed.schedule(); placed > 0 {
			b.Fatalf("moved %d tasks", placed)
		}
	}
}

// BenchmarkEveryMachine times the admission and placing of one such job.
func BenchmarkEveryMachine(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		bed := newBed(b, Service, 1)
		for i := range benchMachines {
			bed.addMachine(fmt.Sprint("m", i), &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 32_000, RamBytes: 128 * cell.GiB}})
		}
		b.StartTimer()
		bed.submit(&cell.JobSpec{Name: "agent", EveryMachine: true})
		if placed := bed.schedule(); placed != benchMachines {
			b.Fatalf("placed %d tasks", placed)
		}
	}
}
