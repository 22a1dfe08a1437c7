package scenarios

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"borgcell/borgmaster/control"
	"borgcell/borgmaster/packages"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// rolling runs the commands of stories about rollouts and replacements.
func (s *step) rolling() error {
	name := s.name(s.words[0])
	job := s.cell.JobNamed(name.JobName())
	switch s.data.Cmd {
	case "versions":
		for _, v := range views.Versions(s.cell, job) {
			s.say("%s", strings.TrimSpace(strings.Join([]string{"v" + strconv.Itoa(int(v.Version)), v.Spec.Shell, v.Failure}, " ")))
		}
	case "packages":
		s.say("%d in use, %d placed", len(packages.InUse(s.cell)), job.Placed.Starting+job.Placed.Running)
	case "rollout":
		s.sayRollout(job)
	case "roll":
		s.roll(job)
	case "replace", "move", "keep":
		s.must(func(tx *state.Tx) {
			s.say("%t", replacers[s.data.Cmd](tx, job.Placement(name.Index), cell.Stop{Cause: cell.CauseDrain, Reason: "by hand"}))
		})
	case "restart":
		return s.do(s.actor(), func(tx *state.Tx) error {
			_, err := tx.Restart(name)
			return err
		})
	case "rollback":
		return s.do(s.actor(), func(tx *state.Tx) error {
			change, restores, err := tx.RollBack(name.JobName(), &api.RollbackRequest{Version: uint32(option(s, "to", "0", strconv.Atoi)), AllowDisruption: true})
			if err == nil {
				s.say("%s to version %d as %d, disrupts %d", change.Action, restores, change.Version, change.Disrupted)
			}
			return err
		})
	default:
		return s.do(s.actor(), func(tx *state.Tx) error {
			return tx.Steer(name.JobName(), api.SteerRequest_Action(api.SteerRequest_Action_value[strings.ToUpper(s.data.Cmd)]))
		})
	}
	return nil
}

var replacers = map[string]func(*state.Tx, *cell.Placement, cell.Stop) bool{
	"replace": (*state.Tx).Replace, "move": (*state.Tx).Move,
	"keep": func(tx *state.Tx, p *cell.Placement, _ cell.Stop) bool { return tx.KeepPlacement(p) },
}

func (s *step) sayRollout(job *state.Job) {
	if rollout := views.Job(s.cell, job).Rollout; rollout != nil {
		s.say("%s", strings.TrimSpace(strings.Join([]string{"v" + strconv.Itoa(int(job.Version)), rollout.Kind, rollout.State, rollout.Failure}, " ")))
	}
	for _, sentence := range control.ExplainRollout(s.cell, job, s.now) {
		s.say("%s", sentence)
	}
}

// roll lets time pass by the second, with borglets that act on the command: "unready" never passes its check,
// "stuck" never starts, and "crash" exits at once. It tells how low the job's health went, and how large the job got.
func (s *step) roll(job *state.Job) {
	least, most := job.Replicas, 0
	for range option(s, "for", "1m", cell.ParseDuration) / time.Second {
		s.advance(time.Second)
		s.schedule()
		least, most = min(least, uint32(len(s.servingTasks(job)))), max(most, job.Placed.Starting+job.Placed.Running)
		for _, p := range slices.Backward(s.placements()) {
			p = s.cell.Machine(p.Machine).Placements[p.Id]
			switch command := s.cell.VersionOf(p).Spec.ForTask(p.Index).Shell; {
			case s.cell.Machine(p.Machine).Unreachable:
			case p.Stopping():
				s.end(p, &cell.Exit{Cause: cell.Exit_STOPPED})
			case s.confirmResize(p):
			case p.Gated || command == "stuck":
			case command == "crash":
				s.crash(p, &cell.Exit{Code: new(int32(1)), Reason: "status 1"})
			case p.Progress == nil && command == "unready":
				s.report(p, &cell.Progress{Phase: cell.Progress_RUNNING, StartedMs: s.now.UnixMilli(), Unready: true, Health: &cell.Health{Saw: "status 503"}})
			case p.Progress == nil:
				s.start(p)
			}
		}
	}
	s.say("at least %d serving, at most %d placed", least, most)
	s.sayRollout(job)
	if s.options["tasks"] != "no" {
		s.listTasks()
	}
}

// servingTasks goes by the placements alone.
func (w *world) servingTasks(job *state.Job) map[uint32]bool {
	serving := map[uint32]bool{}
	for p := range job.Placements() {
		if p.Serving() && !w.cell.Machine(p.Machine).Unreachable {
			serving[p.Index] = true
		}
	}
	return serving
}

// keepingBudgets runs what the cell does by choice. No service that loses a healthy task to it may be left over its max_unavailable.
func (w *world) keepingBudgets(command func(*state.Tx)) {
	before := map[*state.Job]map[uint32]bool{}
	for job := range w.cell.Jobs() {
		if job.Spec.Kind == cell.JobSpec_SERVICE && job.Active() && !w.isTurnedOut(job) {
			before[job] = w.servingTasks(job)
		}
	}
	w.must(command)
	for job, served := range before {
		serving, down := w.servingTasks(job), 0
		maps.DeleteFunc(served, func(index uint32, _ bool) bool { return serving[index] || index >= job.Replicas })
		for index := range job.Replicas {
			if !serving[index] && (job.Placement(index) != nil || job.Task(index) != nil) {
				down++
			}
		}
		if budget := job.Spec.Budget(job.Size()); len(served) > 0 && down > budget {
			w.t.Fatalf("%s lost the tasks %v, which leaves %d unavailable and its budget is %d", job.Name, served, down, budget)
		}
	}
}

func anyUpdate(t *rapid.T, spec *cell.JobSpec) {
	anyPortion := rapid.SampledFrom([]*cell.Portion{nil, nil, {Number: 0}, {Number: 2}, {Number: 50, Percent: true}})
	spec.MaxUnavailable = anyPortion.Draw(t, "max_unavailable")
	spec.Update = &cell.Update{
		Batch: rapid.SampledFrom([]*cell.Portion{nil, {Number: 3}}).Draw(t, "batch"), Surge: anyPortion.Draw(t, "surge"),
		Canaries: rapid.SampledFrom([]uint32{0, 0, 1}).Draw(t, "canaries"), NoRollback: rapid.IntRange(0, 4).Draw(t, "no_rollback") == 0,
		Deadline: rapid.SampledFrom([]*durationpb.Duration{nil, {Seconds: 30}}).Draw(t, "deadline"),
	}
	spec.Overrides = rapid.SampledFrom([]map[uint32]*cell.Override{nil, nil, {0: {Shell: "other"}}}).Draw(t, "overrides")
}

// rolloutActions act on jobs that exist, which random names would seldom find.
func rolloutActions(w *world) map[string]func(*rapid.T) {
	onService := func(act func(*rapid.T, *state.Job)) func(*rapid.T) {
		return func(t *rapid.T) {
			if services := slices.DeleteFunc(w.jobs(), (*state.Job).IsBatch); len(services) > 0 {
				act(t, services[rapid.IntRange(0, len(services)-1).Draw(t, "service")])
			}
		}
	}
	return map[string]func(*rapid.T){
		"change": onService(func(t *rapid.T, job *state.Job) {
			spec := job.Spec.WithDefaults("")
			spec.Resources.CpuMillis = 500 * rapid.Int64Range(1, 3).Draw(t, "cpu")
			_, _ = w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}, AllowDisruption: true})
		}),
		"steer": onService(func(t *rapid.T, job *state.Job) {
			_ = w.do(admin, func(tx *state.Tx) error {
				return tx.Steer(job.Name, api.SteerRequest_Action(rapid.Int32Range(1, 3).Draw(t, "action")))
			})
		}),
		"restart": onService(func(t *rapid.T, job *state.Job) {
			name, _ := cell.ParseName(job.Name+rapid.SampledFrom([]string{"", "/0"}).Draw(t, "task"), "")
			_ = w.do(admin, func(tx *state.Tx) error {
				_, err := tx.Restart(name)
				return err
			})
		}),
		"rollback": onService(func(t *rapid.T, job *state.Job) {
			_ = w.do(admin, func(tx *state.Tx) error {
				_, _, err := tx.RollBack(job.Name, &api.RollbackRequest{Version: rapid.Uint32Range(0, 3).Draw(t, "to"), AllowDisruption: true})
				return err
			})
		}),
		"replace": onService(func(t *rapid.T, job *state.Job) {
			if all := job.PlacementsByIndex(); len(all) > 0 {
				p, how := all[rapid.IntRange(0, len(all)-1).Draw(t, "placement")], rapid.SampledFrom([]string{"replace", "move", "keep"}).Draw(t, "how")
				w.keepingBudgets(func(tx *state.Tx) { replacers[how](tx, p, cell.Stop{Cause: cell.CauseDrain, Reason: "by hand"}) })
			}
		}),
		"roll": func(t *rapid.T) {
			for range rapid.IntRange(1, 4).Draw(t, "rounds") {
				w.advance(10 * time.Second)
				w.schedule()
				w.obey()
			}
		},
	}
}

// checkViewsAddUp checks that each task is counted once, in the state that it is listed in.
func checkViewsAddUp(w *world) {
	for _, job := range w.jobs() {
		listed := map[string]uint32{}
		for index := range uint32(11) {
			listed[views.TaskState(job, index)]++
		}
		counts := views.Job(w.cell, job).Tasks
		got := [...]uint32{counts.Pending, counts.Starting, counts.Running, counts.Stopping}
		if !job.IsBatch() && got != [...]uint32{listed[views.Pending], listed[views.Starting], listed[views.Running], listed[views.Stopping]} {
			w.t.Fatalf("%s counts %v, and lists %v", job.Name, counts, listed)
		}
		control.ExplainRollout(w.cell, job, w.now) // It must have an answer in any state.
	}
}
