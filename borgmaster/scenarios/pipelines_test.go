package scenarios

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

func (s *step) rerun() error {
	reply := &api.RerunReply{}
	err := s.do(s.actor(), func(tx *state.Tx) error {
		return tx.Rerun(s.name(s.words[0]).JobName(), slices.Contains(s.words, "failed"), reply)
	})
	if err == nil {
		s.say("%d to run, revived %v", reply.Tasks, reply.Revived)
	}
	return err
}

// collected is the exit of a task whose outputs were stored some time ago.
func (w *world) collected(ago time.Duration) *cell.Exit {
	return &cell.Exit{Code: new(int32(0)), Outputs: &cell.Collected{
		Digest: strings.Repeat("ab", 32), Bytes: 100, Incarnation: w.cell.Meta().Incarnation, StoredMs: w.now.Add(-ago).UnixMilli(),
	}}
}

func (s *step) collect() {
	name := s.name(s.words[0])
	for _, p := range s.cell.JobNamed(name.JobName()).PlacementsByIndex() {
		if !name.IsTask || name.Index == p.Index {
			s.end(p, s.collected(option(s, "ago", "0", cell.ParseDuration)))
		}
	}
}

func anyStage(t *rapid.T) *cell.JobSpec {
	spec := &cell.JobSpec{Kind: cell.JobSpec_BATCH, Owner: admin, Name: anyJobName.Draw(t, "name"), Shell: rapid.SampledFrom([]string{"x", "x", "y"}).Draw(t, "command")}
	spec.Replicas = new(rapid.Uint32Range(1, 3).Draw(t, "replicas"))
	if spec.Name == "c" {
		spec.Kind = cell.JobSpec_SERVICE
	} else if spec.Outputs, spec.Gang = []string{"out"}, spec.Name == "d"; !spec.Gang {
		spec.MaxParallel = rapid.Uint32Range(0, 2).Draw(t, "max_parallel")
		spec.MaxFailures = rapid.SampledFrom([]*uint32{nil, new(uint32(0))}).Draw(t, "max_failures")
	}
	switch other := anyJobName.Draw(t, "after"); {
	case other >= spec.Name:
	case other != "c" && spec.Name != "c" && rapid.Bool().Draw(t, "input"):
		spec.Inputs = []*cell.Input{{Job: other}}
	default:
		spec.After = []*cell.Dependency{{Job: other, Until: cell.Dependency_Until(max(rapid.Int32Range(-2, 2).Draw(t, "until"), 0))}}
	}
	return spec
}

// Cell.Verify checks after every command that nothing starts early, and that outputs go with successes.
func TestPipelinesKeepTheirOrderAndComeToAnEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Batch, schedulers.Batch)
		general := racingActions(w)
		general["machine"](t)
		finish := func() {
			for _, p := range w.placements() {
				if w.cell.VersionOf(p).Spec.Kind == cell.JobSpec_BATCH && w.cell.Machine(p.Machine).Placements[p.Id] != nil {
					w.end(p, w.collected(0))
				}
			}
		}
		actions := map[string]func(*rapid.T){
			"up": func(t *rapid.T) {
				jobs := rapid.SliceOfNDistinct(rapid.Custom(anyStage), 1, 5, (*cell.JobSpec).JobName).Draw(t, "jobs")
				_, _ = w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: jobs}, AllowDisruption: true, Replace: true, DryRun: rapid.IntRange(0, 5).Draw(t, "dry") == 5})
			},
			"rerun": func(t *rapid.T) {
				_ = w.do(admin, func(tx *state.Tx) error {
					return tx.Rerun(admin+"/"+anyJobName.Draw(t, "job"), rapid.Bool().Draw(t, "failed"), &api.RerunReply{})
				})
			},
			"finish": func(*rapid.T) { finish() },
			"settle": func(*rapid.T) { w.settle() },
			"": func(t *rapid.T) {
				for _, job := range w.jobs() {
					if live := uint32(job.Placed.Starting + job.Placed.Running); live != job.Spec.AtOnce(live) {
						t.Fatalf("%s has %d tasks placed", job.Name, live)
					}
					schedulers.Explain(w.cell, job, w.now) // It must have an answer in any state.
				}
			},
		}
		for _, name := range []string{"down", "forget job", "scale", "plan", "offer", "race", "obey", "exit", "time"} {
			actions[name] = general[name]
		}
		t.Repeat(actions)
		if !w.reload().Equal(w.cell) {
			t.Fatal("the reloaded cell differs from the live one")
		}
		for range 45 {
			w.advance(time.Minute)
			w.settle()
			finish()
		}
		for _, job := range w.jobs() {
			if awaited := strings.Join(w.cell.Awaited(job), ""); job.IsBatch() && job.Active() && !job.Waits() && job.Spec.MaxParallel > 0 || awaited != "" && !waitsInEarnest(w, job) {
				t.Fatalf("%s is stuck, waiting for %q", job.Name, awaited)
			}
		}
		checkQuotaIsAllGivenBack(w)
	})
}

// waitsInEarnest reports whether something that the job is bound to may yet come about.
func waitsInEarnest(w *world, job *state.Job) bool {
	return slices.ContainsFunc(job.After.Bindings, func(binding *cell.Binding) bool {
		awaited := w.cell.Job(binding.JobId)
		return !binding.Met && awaited != nil && awaited.Active() && (awaited.Waits() || awaited.After.GetNext() != nil || awaited.Size() == 0 || awaited.Pending() > 0)
	})
}
