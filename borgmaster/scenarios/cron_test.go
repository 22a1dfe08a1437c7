package scenarios

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

func (s *step) cron() error {
	switch s.data.Cmd {
	case "clock":
		s.advance(option(s, "", s.words[0], func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) }).Sub(s.now))
		s.words = s.words[1:]
	case "trigger":
		if err := s.trigger(s.actor(), s.name(s.words[0]).JobName()); err != nil {
			return err
		}
	case "finish":
		for _, run := range s.cell.LiveRuns(s.cell.JobNamed(s.name(s.words[0]).JobName())) {
			s.settle()
			s.words = []string{run.Name}
			s.exit()
		}
		return nil
	}
	for _, word := range s.words {
		status := views.Job(s.cell, s.cell.JobNamed(s.name(word).JobName()))
		s.say("%s is %s, next %v", word, status.State, status.Cron.Next[:min(1, len(status.Cron.Next))])
		for _, firing := range status.Cron.Recent {
			parts := []string{firing.Scheduled, firing.Through, firing.Result, firing.Run, firing.Reason}
			s.say("  %s", strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " "))
		}
	}
	return nil
}

func (w *world) trigger(actor, job string) error {
	return w.do(actor, func(tx *state.Tx) error {
		_, err := tx.Trigger(job, w.now)
		return err
	})
}

func anyCron(t *rapid.T) *cell.Cron {
	return &cell.Cron{
		Expression: rapid.SampledFrom([]string{"* * * * *", "*/30 * * * *", "30 2 * * *"}).Draw(t, "expression"),
		Zone:       rapid.SampledFrom([]string{"UTC", "Europe/Berlin"}).Draw(t, "zone"),
		Overlap:    cell.Cron_Overlap(rapid.Int32Range(0, 3).Draw(t, "overlap")),
		Keep:       new(uint32(2)),
		Paused:     rapid.IntRange(0, 9).Draw(t, "paused") == 9,
	}
}

// scheduledRuns returns the names of the runs that a feed started, other than by hand.
func scheduledRuns(feed []*state.Changes) (names []string) {
	for _, changes := range feed {
		for _, event := range changes.Events {
			if event.Kind == "submitted" && cell.CronJobOf(event.Job) != "" && strings.HasSuffix(event.Job, "z") {
				names = append(names, event.Job)
			}
		}
	}
	return names
}

// The clock is set at random, forwards and back, among failovers, changes to the jobs, and all that befalls their runs.
func TestNoFiringHappensTwiceAndNoCronJobSticks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, schedulers.Service, schedulers.Batch)
		actions := racingActions(w)
		actions["cron"] = func(t *rapid.T) {
			spec := rapid.Custom(anySpec).Filter(func(spec *cell.JobSpec) bool { return spec.Kind == cell.JobSpec_BATCH }).Draw(t, "spec")
			spec.Cron = anyCron(t)
			_, _ = w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: []*cell.JobSpec{spec}}})
		}
		actions["trigger"] = func(t *rapid.T) { _ = w.trigger(admin, anyFullName(t)) }
		actions["takeover"] = func(*rapid.T) { w.cell = w.reload() }
		for i := range 4 {
			actions[fmt.Sprint("clock", i)] = func(t *rapid.T) {
				from := len(w.feed)
				w.advance(rapid.SampledFrom([]time.Duration{time.Minute, -time.Minute, 30 * time.Second, time.Hour, -time.Hour, 89 * cell.Day, -89 * cell.Day}).Draw(t, "by"))
				started := map[string]bool{}
				for _, run := range scheduledRuns(w.feed[from:]) {
					job := w.cell.JobNamed(cell.CronJobOf(run))
					if started[job.Name] || job.Spec.Cron.Overlap != cell.Cron_ALLOW && len(w.cell.LiveRuns(job)) > 1 {
						t.Fatalf("%s started beside another run", run)
					}
					started[job.Name] = true
				}
			}
		}
		for _, name := range []string{"machine", "machine", "cron", "cron", "cron"} {
			actions[name](t)
		}
		actions[""] = quotaCheck(w)
		t.Repeat(actions)
		fired := scheduledRuns(w.feed)
		if slices.Sort(fired); len(slices.Compact(slices.Clone(fired))) != len(fired) {
			t.Fatalf("one of these fired twice: %v", fired)
		}
		w.advance(0)
		for _, job := range w.jobs() {
			if job.IsCron() && job.Active() && !job.Spec.Cron.Paused && time.UnixMilli(job.Cron.NextMs).Sub(w.now) > 3*cell.Day {
				t.Fatalf("%s is stuck until %s", job.Name, time.UnixMilli(job.Cron.NextMs))
			}
		}
		if !w.reload().Equal(w.cell) {
			t.Fatal("the reloaded cell differs from the live one")
		}
		checkQuotaIsAllGivenBack(w)
	})
}

func TestJobsThatAreDueTogetherAllFire(t *testing.T) {
	w, file := newWorld(t), &api.JobFile{}
	w.unverified = true
	for i := range 1200 {
		file.Jobs = append(file.Jobs, &cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: fmt.Sprint("job", i), Shell: "true", Cron: &cell.Cron{Expression: "@daily"}})
	}
	if _, err := w.submit(admin, &api.SubmitRequest{File: file}); err != nil {
		t.Fatal(err)
	}
	before := maps.Clone(w.disk)
	if w.advance(time.Hour); !maps.EqualFunc(before, w.disk, slices.Equal) {
		t.Error("jobs that are not due were written")
	}
	for _, by := range []time.Duration{23 * time.Hour, time.Second, time.Second, time.Second} {
		w.advance(by)
	}
	if fired := len(scheduledRuns(w.feed)); fired != len(file.Jobs) {
		t.Errorf("%d of %d jobs fired", fired, len(file.Jobs))
	}
}
