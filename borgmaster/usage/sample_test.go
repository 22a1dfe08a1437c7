package usage

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// size has 4 GiB for each core.
func size(cores int64) *cell.Resources {
	return &cell.Resources{CpuMillis: 1000 * cores, RamBytes: 4 * cores * cell.GiB}
}

func found(t testing.TB, machines int, capacity *cell.Resources) *state.Tx {
	tx := state.New().Begin(midnight)
	tx.Found("local", identity.Identity{Name: "admin", KeyID: "key"})
	for i := range machines {
		if err := tx.Register(fmt.Sprint("m", i), "key", "host:1", &cell.MachineInfo{Capacity: capacity}); err != nil {
			t.Fatal(err)
		}
	}
	return tx
}

func submit(t testing.TB, tx *state.Tx, spec *cell.JobSpec) *state.Job {
	err := tx.Run("admin", func(tx *state.Tx) error {
		_, err := tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec.WithDefaults("admin")}}})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return tx.JobNamed("admin/" + spec.Name)
}

func place(t testing.TB, tx *state.Tx, job *state.Job, index uint32, machine string) uint64 {
	if !tx.Place(state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: machine}) {
		t.Fatalf("%s does not fit on %s", job.Name, machine)
	}
	return job.Placement(index).Id
}

func note(report *cell.Usage, id uint64, used, reserved *cell.Resources) {
	report.PlacementIds = append(report.PlacementIds, id)
	report.CpuMillis, report.RamBytes = append(report.CpuMillis, used.CpuMillis), append(report.RamBytes, used.RamBytes)
	report.ReservedCpuMillis, report.ReservedRamBytes = append(report.ReservedCpuMillis, reserved.CpuMillis), append(report.ReservedRamBytes, reserved.RamBytes)
}

func TestASampleCountsAnAllocOnceAndTellsWhatWasLentAndWhatIsUnknown(t *testing.T) {
	t.Parallel()
	tx := found(t, 2, size(16))
	report := &cell.Usage{Reclaimed: size(6)}
	one := func(spec *cell.JobSpec, machine string) uint64 { return place(t, tx, submit(t, tx, spec), 0, machine) }
	note(report, one(&cell.JobSpec{Kind: cell.JobSpec_ALLOC_SET, Name: "room", Resources: size(12)}, "m0"), size(3), size(6))
	note(report, one(&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "web", Shell: "x", Alloc: "room", Resources: size(4)}, "m0"), size(3), size(4))
	tx.Reclaim(tx.Machine("m0"), report.Reclaimed)
	note(report, one(&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: "crunch", Shell: "x", Resources: size(8)}, "m0"), size(7), size(8))
	note(report, 999, size(100), size(100)) // It has ended.
	one(&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "unheard", Shell: "x", Resources: size(2)}, "m1")

	sample := NewSample()
	sample.Add(tx.Cell, tx.Machine("m0"), report)
	sample.Add(tx.Cell, tx.Machine("m1"), nil)
	charged := map[string]int64{}
	frame := sample.Finish(func(spec *cell.JobSpec, used cell.Amount) { charged[spec.Name] = used[cell.CPU] })
	if got := fmt.Sprint(charged, sample.Silent); got != "map[crunch:7000 room:3000 unheard:0] 1" {
		t.Errorf("the charges and the silent machines are %s", got)
	}
	none := &api.Level{Limit: size(0), Reservation: size(0), Usage: size(0)}
	services := &api.Level{Limit: size(14), Reservation: size(8), Usage: size(3), Tasks: 2, MeasuredTasks: 1}
	batch := &api.Level{Limit: size(8), Reservation: size(8), Usage: size(7), Tasks: 1, MeasuredTasks: 1}
	wantPoint(t, frame, Cell(), &api.Point{Capacity: size(32), Prod: services, NonProd: batch, Lent: size(6), Borrowed: size(4)})
	wantPoint(t, frame, Owner("admin"), &api.Point{Prod: services, NonProd: batch})
	wantPoint(t, frame, Job("admin/web"), &api.Point{Prod: &api.Level{Limit: size(4), Reservation: size(4), Usage: size(3), Tasks: 1, MeasuredTasks: 1}, NonProd: none})
	wantPoint(t, frame, Machine("m1"), &api.Point{Capacity: size(16), Prod: &api.Level{Limit: size(2), Reservation: size(2), Tasks: 1}, NonProd: none, Lent: size(0), Borrowed: size(0)})
}

func TestAMachineThatIsNotUpAddsNoCapacityToTheCell(t *testing.T) {
	t.Parallel()
	tx, sample := found(t, 2, size(16)), NewSample()
	if err := tx.Drain("m1", nil); err != nil {
		t.Fatal(err)
	}
	for m := range tx.Machines() {
		sample.Add(tx.Cell, m, nil)
	}
	frame := sample.Finish(nil)
	for _, subject := range []Subject{Cell(), Machine("m1")} {
		if got := frame.row(subject).pair(capacity); got != size(16).Amount() {
			t.Errorf("%v has the capacity %v", subject, got)
		}
	}
}

var benchTasks = flag.Int("tasks", 100_000, "the size of the benchmarks' cell, which has 20 to a job and 100 to a machine")

// BenchmarkLargeCell times what the leader does for usage, and what a chart costs.
func BenchmarkLargeCell(b *testing.B) {
	machines := *benchTasks / 100
	tx, reports := found(b, machines, size(128)), map[string]*cell.Usage{}
	c := tx.Cell
	for task := 0; task < *benchTasks; {
		job := submit(b, tx, &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: fmt.Sprint("j", task), Shell: "x", Replicas: new(uint32(20)), Resources: size(1)})
		for index := range uint32(20) {
			machine := fmt.Sprint("m", task%machines)
			if task++; reports[machine] == nil {
				reports[machine] = &cell.Usage{}
			}
			note(reports[machine], place(b, tx, job, index, machine), &cell.Resources{CpuMillis: 345, RamBytes: 1_234_567_890}, size(1))
		}
		tx.Commit()
		tx = c.Begin(midnight)
	}
	take := func() *Frame {
		sample := NewSample()
		for m := range c.Machines() {
			sample.Add(c, m, reports[m.Name])
		}
		return sample.Finish(nil)
	}
	bed, step := newBed(b), Step(c)
	b.Run("sample and store", func(b *testing.B) {
		for b.Loop() {
			bed.record(step, step, take())
		}
		b.ReportMetric(b.Elapsed().Seconds()/float64(b.N)/step.Seconds(), "cores")
		b.ReportMetric(float64(bed.recorder.shelves[shelf{details, 0}][0].bytes), "bytes/frame")
	})
	b.Run("chart", func(b *testing.B) {
		for b.Loop() {
			bed.chart(Job("admin/j0"), time.Hour, 240)
		}
	})
	b.Run("close an hour", func(b *testing.B) {
		for now := midnight; b.Loop(); {
			now = now.Add(time.Hour)
			c.Begin(now).Commit()
		}
	})
}
