package store

import (
	"fmt"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// BenchmarkRestart does with a million running tasks what a master must before it can write.
func BenchmarkRestart(b *testing.B) {
	const machines, jobs, tasks = 10_000, 10_000, 100
	live := state.New()
	tx := live.Begin(time.Now())
	tx.Found("local", identity.Identity{Name: "admin"})
	for i := range machines {
		must(0, tx.Register(fmt.Sprint("m", i), "key", "127.0.0.1:1", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 32_000, RamBytes: cell.TiB}}))
	}
	for i := range jobs {
		spec := (&cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: fmt.Sprint("j", i), Shell: "x", Replicas: new(uint32(tasks))}).WithDefaults("admin")
		must(0, tx.Run("admin", func(tx *state.Tx) error {
			_, err := tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
			return err
		}))
		job := live.JobNamed(spec.JobName())
		for index := range uint32(tasks) {
			m := live.Machine(fmt.Sprint("m", (i*37+int(index)*101)%machines))
			tx.Place(state.Claim{JobID: job.Id, Version: 1, Index: index, Machine: m.Name})
			tx.Report(m, job.Placement(index).Id, &cell.Progress{Phase: cell.Progress_RUNNING, Pid: 1000, StartedMs: tx.Now().UnixMilli()})
		}
	}
	tx.Commit()
	dir := b.TempDir() + "/etcd"
	must(0, Create(b.Context(), dir, live.Records(), 1))
	for b.Loop() {
		start := time.Now()
		member := must(Open(b.Context(), Config{Dir: dir}))
		opened := time.Now()
		loaded, _, err := member.Load(b.Context())
		must(0, err)
		copying := time.Now()
		loaded.Clone()
		b.ReportMetric(opened.Sub(start).Seconds(), "s/open")
		b.ReportMetric(copying.Sub(opened).Seconds(), "s/load")
		b.ReportMetric(time.Since(copying).Seconds(), "s/copy")
		member.Close()
	}
}
