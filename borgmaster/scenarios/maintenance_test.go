package scenarios

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"pgregory.net/rapid"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/state"
)

func (s *step) maintain() error {
	actor := s.actor()
	if actor == "machine" {
		actor = ""
	}
	switch s.data.Cmd {
	case "drain", "undrain":
		return s.do(actor, func(tx *state.Tx) (err error) {
			var deadline *durationpb.Duration
			if s.options["deadline"] != "" {
				deadline = durationpb.New(option(s, "deadline", "", cell.ParseDuration))
			}
			for i := 0; i < len(s.words) && err == nil; i++ {
				if s.data.Cmd == "drain" {
					err = tx.Drain(s.words[i], deadline)
				} else {
					_, err = tx.Undrain(s.words[i])
				}
			}
			return err
		})
	case "waits":
		for _, name := range s.words {
			m := s.cell.Machine(name)
			s.say("%s is %s", name, views.DrainState(m))
			for _, wait := range views.NewDrainWaits(s.cell, s.now).On(m) {
				s.say("  %s%v %s, blocks=%t: %s", wait.Job, wait.Indexes, wait.Cause, wait.Blocks, wait.Reason)
			}
		}
	case "live":
		s.live()
	}
	return nil
}

// live runs the whole cell for a time. Of each job named after that it says how few tasks ever served, how many were placed, and where they are.
// Tasks that the job in sick= places meanwhile never turn healthy.
func (s *step) live() {
	jobs, least := s.words[1:], map[string]int{}
	lastID, tick := s.cell.Meta().LastId, option(s, "tick", "1s", cell.ParseDuration)
	look := func() {
		for _, name := range jobs {
			serving := map[uint32]bool{}
			for p := range s.cell.JobNamed(s.name(name).JobName()).Placements() {
				if p.Serving() {
					serving[p.Index] = true
				}
			}
			if before, known := least[name]; !known || len(serving) < before {
				least[name] = len(serving)
			}
		}
	}
	from := len(s.feed)
	for left := option(s, "", s.words[0], cell.ParseDuration); left > 0; left -= tick {
		s.advance(tick)
		look()
		if s.schedule(); s.options["sick"] != "" {
			for p := range s.cell.JobNamed(s.name(s.options["sick"]).JobName()).Placements() {
				if p.Id > lastID && p.Progress == nil {
					s.report(p, &cell.Progress{Phase: cell.Progress_RUNNING, Unready: true})
				}
			}
		}
		look()
		s.obey()
	}
	s.schedule()
	for _, name := range jobs {
		job, placed, where := s.cell.JobNamed(s.name(name).JobName()), 0, map[string]uint32{}
		for _, changes := range s.feed[from:] {
			for _, event := range changes.Events {
				if event.Kind == "placed" && event.Job == job.Name {
					placed++
				}
			}
		}
		for m, tasks := range job.Machines() {
			if domain := m.Info.Attrs[s.options["by"]]; domain != "" {
				where[domain] += tasks
			} else {
				where[m.Name] += tasks
			}
		}
		s.say("%s: at least %d of %d served, %d placed, now on %v", name, least[name], job.Size(), placed, where)
	}
}

// isTurnedOut reports whether a task of the job may be stopped whatever its budget: at a drain's deadline, or with its machine.
func (w *world) isTurnedOut(job *state.Job) bool {
	for p := range job.Placements() {
		m := w.cell.Machine(p.Machine)
		if !p.Stopping() && m.Drain != nil && (job.Spec.EveryMachine || m.Drain.DeadlineMs <= w.now.UnixMilli()) {
			return true
		}
	}
	return job.Spec.EveryMachine && job.Strayed() != nil
}

// anyStanding may have a spec run on every machine, name a neighbour, or be one that a repack can move.
func anyStanding(t *rapid.T, spec *cell.JobSpec) {
	other := []string{"ann/" + anyJobName.Draw(t, "neighbour")}
	switch choice := rapid.IntRange(0, 9).Draw(t, "standing"); {
	case other[0] == spec.JobName():
	case choice == 8:
		spec.Beside = other
	case choice == 9:
		spec.AwayFrom = other
	}
	switch choice := rapid.IntRange(0, 3).Draw(t, "service"); {
	case spec.Kind != cell.JobSpec_SERVICE:
	case choice == 3:
		spec.EveryMachine, spec.Replicas, spec.Prefer, spec.Spread, spec.MaxPerMachine, spec.Overrides = true, nil, nil, nil, 0, nil
	case choice > 0:
		spec.Health = &cell.HealthCheck{}
	}
}

func maintenanceActions(w *world) map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"drain": func(t *rapid.T) {
			name, deadline := anyMachineName.Draw(t, "name"), rapid.SampledFrom([]*durationpb.Duration{nil, nil, {}, {Seconds: 30}}).Draw(t, "deadline")
			_ = w.do(admin, func(tx *state.Tx) error { return tx.Drain(name, deadline) })
		},
		"undrain": func(t *rapid.T) {
			name := anyMachineName.Draw(t, "name")
			_ = w.do(admin, func(tx *state.Tx) error {
				_, err := tx.Undrain(name)
				return err
			})
			for _, m := range w.cell.Draining() {
				views.NewDrainWaits(w.cell, w.now).On(m) // It must have an answer in any state.
			}
		},
	}
}

// checkDrainsEnd wants every machine that answers to be clear once its deadline has passed.
func checkDrainsEnd(w *world) {
	for range 4 {
		w.advance(time.Hour)
		w.settle()
	}
	for _, m := range w.cell.Draining() {
		if !m.Unreachable {
			w.t.Fatalf("%s is still draining, with %v", m.Name, m.Placements)
		}
	}
}

// checkEveryMachineIsServed wants a task placed or pending for each machine that suits the job, and none elsewhere.
func checkEveryMachineIsServed(w *world) {
	for range 3 {
		w.advance(time.Second)
		w.settle()
	}
	w.advance(0)
	for _, job := range w.cell.Everywhere() {
		lacking := 0
		for m := range w.cell.Machines() {
			if job.CountOn(m) == 0 && m.Suits(job.Class) {
				lacking++
			}
			for _, p := range m.PlacementsOf(job) {
				if !p.Stopping() && !m.Matches(job.Class) {
					w.t.Fatalf("%s stays on %s, which it does not match", job.Name, m.Name)
				}
			}
		}
		waiting := int(job.Pending() + job.Deferred())
		if waiting > lacking || waiting < lacking && w.cell.QuotaRefusal(job, 1, w.now.UnixMilli()) == "" {
			w.t.Fatalf("%s has %d tasks waiting, for %d machines", job.Name, waiting, lacking)
		}
	}
}
