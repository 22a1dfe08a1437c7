package monitor

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cell/identity"
	"borgcell/state"
)

// world is a cell whose commits Waits follows.
type world struct {
	t     testing.TB
	cell  *state.Cell
	now   time.Time
	waits *Waits
	// waited holds, in seconds, what the histogram was given.
	waited []float64
	prometheus.ObserverVec
}

func (w *world) WithLabelValues(...string) prometheus.Observer {
	return prometheus.ObserverFunc(func(seconds float64) { w.waited = append(w.waited, seconds) })
}

func newWorld(t testing.TB, machines int) *world {
	w := &world{t: t, cell: state.New(), now: time.Unix(1e9, 0)}
	w.waits = NewWaits(w.cell, w.now, w)
	w.after(0, func(tx *state.Tx) {
		tx.Found("local", identity.Identity{Name: "admin"})
		for i := range machines {
			w.check(tx.Register(fmt.Sprint("m", i), "key", "[::1]:7710", &cell.MachineInfo{
				Capacity: &cell.Resources{CpuMillis: 32_000, RamBytes: cell.TiB}, Attrs: map[string]string{"zone": "a"}, PortLow: 20000, PortHigh: 20999,
			}))
		}
	})
	return w
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) after(seconds time.Duration, command func(*state.Tx)) {
	w.now = w.now.Add(seconds * time.Second)
	tx := w.cell.Begin(w.now)
	w.check(tx.Run("admin", func(tx *state.Tx) error {
		command(tx)
		return nil
	}))
	w.waits.Follow(w.cell, tx.Commit(), w.now)
}

func (w *world) submit(tx *state.Tx, spec *cell.JobSpec, replicas uint32) *state.Job {
	spec.Shell, spec.Replicas = "true", &replicas
	_, err := tx.Submit(&api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec.WithDefaults("admin")}}, AllowDisruption: true})
	w.check(err)
	return tx.JobNamed("admin/" + spec.Name)
}

func (w *world) run(tx *state.Tx, job *state.Job, index uint32, machine int) {
	m := tx.Machine(fmt.Sprint("m", machine))
	if !tx.Place(state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: m.Name}) {
		w.t.Fatalf("task %d of %s was not placed", index, job.Name)
	}
	tx.Report(m, job.Placement(index).Id, &cell.Progress{Phase: cell.Progress_RUNNING, Pid: 1000, StartedMs: w.now.UnixMilli()})
}

func (s Samples) value(description *prometheus.Desc, labels ...string) float64 {
	if i := slices.IndexFunc(s, func(s sample) bool { return s.description == description && slices.Equal(s.labels, labels) }); i >= 0 {
		return s[i].value
	}
	return -1
}

func (w *world) wantWaiting(band string, tasks, oldest float64, waited ...float64) {
	w.t.Helper()
	var s Samples
	w.waits.Read(&s, w.now)
	if got := []float64{s.value(waitingDesc, band), s.value(oldestDesc, band)}; got[0] != tasks || got[1] != oldest || !slices.Equal(w.waited, waited) {
		w.t.Errorf("the tasks that wait and the longest wait are %v, and those placed waited %v", got, w.waited)
	}
	w.waited = nil
}

func TestGaugesCountAsStatusDoes(t *testing.T) {
	w := newWorld(t, 2)
	w.after(0, func(tx *state.Tx) {
		job := w.submit(tx, &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "web"}, 1)
		w.run(tx, job, 0, 0)
		tx.Move(job.Placement(0), cell.Stop{})
		w.check(tx.Drain("m1", nil))
	})
	var s Samples
	ReadCell(&s, w.cell, w.now)
	if got := fmt.Sprint(s.value(capacityDesc, "cpu"), s.value(tasksDesc, "running"), s.value(tasksDesc, "pending")); got != "32 1 0" {
		t.Errorf("the cores, and the tasks that run and are pending, are %s", got)
	}
}

func TestATaskWaitsFromWhenItCouldBePlaced(t *testing.T) {
	w := newWorld(t, 1)
	var job *state.Job
	service := func(replicas uint32) func(*state.Tx) {
		return func(tx *state.Tx) {
			job = w.submit(tx, &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "web"}, replicas)
		}
	}
	w.after(0, service(2))
	w.after(10, service(5))
	w.after(5, func(tx *state.Tx) { w.run(tx, job, 0, 0) })
	w.wantWaiting("production", 4, 15, 15)
	w.after(1, service(3))
	w.wantWaiting("production", 2, 16)
	w.after(1, func(tx *state.Tx) {
		w.run(tx, job, 1, 0)
		w.run(tx, job, 2, 0)
	})
	w.wantWaiting("production", 0, 0, 17, 7)

	w.after(100, func(tx *state.Tx) {
		job = w.submit(tx, &cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: "array", MaxParallel: 1}, 9)
		w.run(tx, job, 0, 0)
	})
	w.wantWaiting("batch", 0, 0, 0)
	w.after(100, func(tx *state.Tx) {
		tx.Report(tx.Machine("m0"), job.Placement(0).Id, &cell.Progress{Phase: cell.Progress_ENDED, Exit: &cell.Exit{Cause: cell.Exit_EXITED}})
	})
	w.after(3, func(*state.Tx) {})
	w.wantWaiting("batch", 1, 3)

	w.waits = NewWaits(w.cell, w.now, w) // Another master takes over.
	w.after(2, func(tx *state.Tx) { w.run(tx, job, 1, 0) })
	w.wantWaiting("batch", 0, 0, 2)
}

func TestTargetsAreTheRunningTasksThatHaveThePort(t *testing.T) {
	w := newWorld(t, 1)
	var job *state.Job
	w.after(0, func(tx *state.Tx) {
		job = w.submit(tx, &cell.JobSpec{
			Kind: cell.JobSpec_SERVICE, Name: "web", Ports: []*cell.Port{{Name: "http"}, {Name: "metrics"}}, Labels: map[string]string{"app.tier": `"}<b>`},
		}, 3)
		w.run(tx, job, 0, 0)
		tx.Place(state.Claim{JobID: job.Id, Version: job.Version, Index: 1, Machine: "m0"})
		w.run(tx, w.submit(tx, &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: "plain"}, 1), 0, 0)
	})
	var text strings.Builder
	var got []target
	w.check(WriteTargets(&text, state.NewView(w.cell, nil), Selection{Port: "metrics"}))
	w.check(json.Unmarshal([]byte(text.String()), &got))
	if difference := cmp.Diff(got, []target{{[]string{fmt.Sprint("[::1]:", job.Placement(0).Ports[1])}, map[string]string{
		"cell": "local", "owner": "admin", "job": "admin/web", "task": "admin/web/0", "machine": "m0",
		"__meta_borg_band": "production", "__meta_borg_version": "1", "__meta_borg_label_app_tier": `"}<b>`, "__meta_borg_attr_zone": "a",
	}}}); difference != "" {
		t.Error(difference)
	}
}

func TestTheFullestQuotasAreTheOnesShown(t *testing.T) {
	w := newWorld(t, 0)
	w.after(0, func(tx *state.Tx) {
		for i := range maxQuotas + 1 {
			owner := fmt.Sprintf("u%03d", i)
			w.check(tx.AddUser(owner, ""))
			_, err := tx.SetQuota(&api.SetQuotaRequest{Owner: owner, Band: "batch", Limits: &cell.Limits{CpuMillis: new(int64(1000 - i))}})
			w.check(err)
			w.submit(tx, &cell.JobSpec{Kind: cell.JobSpec_BATCH, Owner: owner, Name: "x"}, 5)
		}
	})
	var s Samples
	ReadCell(&s, w.cell, w.now)
	if got := []float64{s.value(grantedDesc, "u000", "batch", "cpu"), s.value(grantedDesc, "u100", "batch", "cpu"), s.value(chargedDesc, "u100", "batch", "cpu")}; !slices.Equal(got, []float64{-1, 0.9, 0.5}) {
		t.Errorf("the emptiest quota, and the fullest and its use, are %v", got)
	}
}

// BenchmarkScrape has 1,000,000 running tasks in 10,000 jobs on 10,000 machines. One job in a hundred has a port for metrics.
func BenchmarkScrape(b *testing.B) {
	const machines, jobs, tasks = 10_000, 10_000, 100
	w := newWorld(b, machines)
	for i := range jobs {
		w.after(0, func(tx *state.Tx) {
			spec := &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: fmt.Sprint("j", i)}
			if i%100 == 0 {
				spec.Ports = []*cell.Port{{Name: "metrics"}}
			}
			job := w.submit(tx, spec, tasks)
			for index := range tasks {
				w.run(tx, job, uint32(index), (i*37+index*101)%machines)
			}
		})
	}
	view, usage := state.NewView(w.cell, nil), map[string]*cell.Usage{}
	for m := range w.cell.Machines() {
		usage[m.Name] = &cell.Usage{CpuMillis: make([]int64, len(m.Placements)), RamBytes: make([]int64, len(m.Placements))}
	}
	b.Run("gauges", func(b *testing.B) {
		for b.Loop() {
			var s Samples
			ReadShare(&s, view, func(machine string) *cell.Usage { return usage[machine] })
			ReadCell(&s, w.cell, w.now)
		}
	})
	b.Run("targets", func(b *testing.B) {
		for b.Loop() {
			w.check(WriteTargets(io.Discard, view, Selection{Port: "metrics"}))
		}
	})
}
