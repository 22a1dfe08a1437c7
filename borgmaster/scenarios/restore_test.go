package scenarios

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/identity"
	"borgcell/schedulers"
	"borgcell/state"
)

// restore goes back to the backup. The machines go on running what they ran.
func (w *world) restore() {
	lost := *w
	w.lost, w.disk, w.feed, w.times = &lost, maps.Clone(w.backup), nil, nil
	w.cell, w.now = w.reload(), w.now.Add(time.Second)
	w.must(func(tx *state.Tx) {
		tx.Restore(identity.Identity{Name: admin, KeyID: "new key"}, cmp.Or(w.backedUp, w.now))
	})
	w.restartSchedulers()
}

func (w *world) restartSchedulers() {
	w.workers = nil
	for _, policy := range []schedulers.Policy{schedulers.Service, schedulers.Batch} {
		w.workers = append(w.workers, &worker{Scheduler: schedulers.New(policy, w.reload(), 0), seen: len(w.feed)})
	}
}

// survey is a machine's first answer to the restored cell. Unless it remembers them, it has no record of placements that have ended.
func (w *world) survey(name string, remembers bool) {
	progress, found := map[uint64]*cell.Progress{}, []*cell.Unknown{}
	for _, changes := range w.lost.feed {
		for _, event := range changes.Events {
			if event.Ended != nil && remembers {
				progress[event.Ended.Id] = event.Ended.Progress
			}
		}
	}
	for _, p := range w.lost.placements() {
		if spec := w.lost.cell.VersionOf(p).Spec; p.Machine == name && !p.Gated {
			progress[p.Id] = cmp.Or(p.Progress, &cell.Progress{})
			found = append(found, &cell.Unknown{Placement: p, Job: spec.JobName(), Resources: spec.Resources, Fingerprint: spec.ForTask(p.Index).Fingerprint(), AtMostOnce: spec.AtMostOnce})
		}
	}
	gone := &cell.Progress{Phase: cell.Progress_ENDED, Exit: &cell.Exit{Cause: cell.Exit_LOST, Reason: "its machine has no record of it"}}
	w.must(func(tx *state.Tx) {
		m := tx.Machine(name)
		for _, id := range slices.Sorted(maps.Keys(m.Placements)) {
			tx.Report(m, id, cmp.Or(progress[id], gone))
		}
		_ = tx.Reached(m, nil)
		tx.Reclaim(m, &cell.Resources{})
		tx.Surveyed(m, found)
	})
}

func (w *world) endUnknown(unknown *cell.Unknown) {
	w.end(unknown.Placement, &cell.Exit{Cause: cell.Exit_STOPPED, Reason: "it ended"})
}

func (s *step) restoring() error {
	switch s.data.Cmd {
	case "backup":
		s.backup = maps.Clone(s.disk)
	case "restore":
		s.restore()
	case "survey":
		for _, name := range s.words {
			s.survey(name, s.options["memory"] != "none")
		}
	case "events":
		for _, changes := range s.feed {
			for _, event := range changes.Events {
				if slices.Contains(s.words, event.Kind) && event.Index == nil {
					s.say("%s: %s", event.Kind, event.Message)
				} else if slices.Contains(s.words, event.Kind) {
					s.say("%s %s on %s: %s", event.Kind, cell.TaskName(event.Job, *event.Index), event.Machine, event.Message)
				}
			}
		}
	case "unknown":
		for _, unknown := range s.cell.Unknowns() {
			status := views.Unknown(s.cell, unknown)
			s.say("%s %s on %s (%s)", status.Name, status.State, status.Machine, status.Reason)
		}
	default:
		found, err := s.cell.FindUnknown(s.name(s.words[0]))
		for _, unknown := range found {
			if s.data.Cmd == "end-unknown" {
				s.endUnknown(unknown)
			} else {
				s.must(func(tx *state.Tx) { tx.StopUnknown(unknown) })
			}
		}
		return err
	}
	return nil
}

// Anything may happen before the backup, after it, and while machines report to the restored cell. Cell.Verify runs after every command.
func TestARestoredCellStaysSoundAndStartsNoPinnedTaskTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Batch)
		actions := racingActions(w)
		for _, name := range []string{"machine", "machine", "machine", "up", "up"} {
			actions[name](t)
		}
		maps.Copy(actions, rolloutActions(w))
		actions["settle"] = func(*rapid.T) { w.settle() }
		t.Repeat(actions)
		w.backup = maps.Clone(w.disk)
		t.Repeat(actions)
		w.settle()
		w.restore()

		survey := func(m *state.Machine) {
			if m != nil && m.Survey != cell.Machine_SURVEYED {
				w.survey(m.Name, true)
			}
		}
		actions["survey"] = func(t *rapid.T) { survey(w.cell.Machine(anyMachineName.Draw(t, "name"))) }
		actions["unknown"] = func(t *rapid.T) {
			if all := w.cell.Unknowns(); len(all) > 0 && rapid.Bool().Draw(t, "ends") {
				w.endUnknown(all[0])
			} else if len(all) > 0 {
				w.must(func(tx *state.Tx) { tx.StopUnknown(all[len(all)-1]) })
			}
		}
		if rapid.Bool().Draw(t, "promptly") {
			for m := range w.cell.Machines() {
				survey(m)
			}
		}
		t.Repeat(actions)
		for m := range w.cell.Machines() {
			survey(m)
		}
		if !w.reload().Equal(w.cell) {
			t.Fatal("the reloaded cell differs from the live one")
		}
		checkNothingSleepsThatFits(w)
		checkPlacedOnlyOnKnowledge(w)
	})
}

// checkPlacedOnlyOnKnowledge replays the restored cell, and looks at each new placement.
func checkPlacedOnlyOnKnowledge(w *world) {
	replay := (&world{t: w.t, disk: w.backup}).reload()
	for _, changes := range w.feed {
		for _, record := range changes.Records {
			p := record.GetPlacement()
			if p != nil && !p.Inherited && replay.Machine(p.Machine).Placements[p.Id] == nil {
				job := replay.Job(p.JobId)
				copies, _ := replay.FindUnknown(cell.Name{Owner: job.Spec.Owner, Job: job.Spec.Name, Index: p.Index, IsTask: true})
				switch {
				case p.Id <= w.lost.cell.Meta().LastId:
					w.t.Fatalf("the id %d is used twice", p.Id)
				case replay.Paused() || replay.Machine(p.Machine).Survey != cell.Machine_SURVEYED:
					w.t.Fatalf("%s was placed before the cell knew what runs", job.Name)
				case job.Spec.AtMostOnce && len(copies)+len(replay.MachinesWith(cell.Machine_OVERDUE)) > 0:
					w.t.Fatalf("task %d of %s was placed while a copy might run", p.Index, job.Name)
				}
			}
			replay.Apply(record)
		}
	}
}
