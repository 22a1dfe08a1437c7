package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"borgcell/borgmaster/health"
	"borgcell/borgmaster/views"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

var eventKinds, eventCauses = cell.EventKinds(), cell.EventCauses()

// checkEvents holds every story and property to the words that users can filter by.
func (w *world) checkEvents(events []*cell.Event) {
	for _, event := range events {
		ends := event.Ended != nil || slices.Contains([]string{"evicted", "replacing", "moving", "restarting"}, event.Kind)
		taken := slices.Contains([]string{cell.CausePreempted, cell.CauseMinimum, cell.CauseResize}, event.Cause)
		switch {
		case !slices.Contains(eventKinds, event.Kind):
			w.t.Fatalf("cell.EventKinds lacks that of %v", event)
		case ends != slices.Contains(eventCauses, event.Cause), event.Ended.Stopping() && event.Ended.StopCause == "":
			w.t.Fatalf("%v has the wrong cause", event)
		case taken && event.CausedBy == "":
			w.t.Fatalf("%v does not say who took the room", event)
		}
	}
}

// listHistory tells the events of the named kinds since it last did, as any user sees them.
func (s *step) listHistory() {
	for _, changes := range s.feed[s.told:] {
		for _, event := range changes.Events {
			if shown := views.Event(event); slices.Contains(s.words, event.Kind) {
				s.say("%s", strings.Join(strings.Fields(fmt.Sprintf("%s %s %s [actor=%s cause=%s by=%s changed=%s] %s",
					shown.Kind, shown.Subject, shown.Machine, shown.Actor, shown.Cause, shown.CausedBy, strings.Join(shown.Changed, ","), shown.Message)), " "))
			}
		}
	}
	s.told = len(s.feed)
}

func (w *world) examine(user string) (string, []*api.Finding) {
	return health.Examine(health.Situation{Cell: w.cell, Now: w.now, User: user, Masters: []health.Master{{Address: "a", Voter: true}, {Address: "b", Voter: true}, {Address: "c", Voter: true}}})
}

func (s *step) sayHealth() {
	word, findings := s.examine(s.actor())
	s.say("%s", word)
	for _, finding := range findings {
		s.say("%s %s: %s\n  %s", finding.Severity, finding.Kind, finding.Summary, finding.Command)
	}
}

// BenchmarkHealth has 10,000 machines and 50,000 jobs of 20 tasks. A tenth of the machines are lost or draining, and a fifth of the jobs in trouble.
func BenchmarkHealth(b *testing.B) {
	const machines, jobs, tasks = 10_000, 50_000, 20
	w := newWorld(b)
	w.unverified = true
	file := &api.JobFile{}
	for i := range jobs {
		file.Jobs = append(file.Jobs, &cell.JobSpec{Kind: cell.JobSpec_SERVICE, Name: fmt.Sprint("j", i), Owner: admin, Shell: "x", Replicas: new(uint32(tasks))})
	}
	for some := range slices.Chunk(file.Jobs, 500) {
		if _, err := w.submit(admin, &api.SubmitRequest{File: &api.JobFile{Jobs: some}}); err != nil {
			b.Fatal(err)
		}
	}
	w.must(func(tx *state.Tx) {
		for i := range machines {
			_ = tx.Register(fmt.Sprint("m", i), "key", "host:1", &cell.MachineInfo{Capacity: &cell.Resources{CpuMillis: 64_000, RamBytes: 256 * cell.GiB}})
		}
	})
	for i := range jobs {
		w.feed, w.disk = nil, map[string][]byte{}
		w.must(func(tx *state.Tx) {
			job := tx.JobNamed(fmt.Sprint(admin, "/j", i))
			for index := range uint32(tasks) {
				m, progress := tx.Machine(fmt.Sprint("m", (i*tasks+int(index))%machines)), &cell.Progress{Phase: cell.Progress_RUNNING}
				if i%10 == 1 && index == 0 {
					progress = &cell.Progress{Phase: cell.Progress_BACKOFF, QuickExits: 5, Exit: &cell.Exit{Reason: "status 1"}}
				}
				if (i%10 != 0 || index > 0) && tx.Place(state.Claim{JobID: job.Id, Version: job.Version, Index: index, Machine: m.Name}) {
					tx.Report(m, job.Placement(index).Id, progress)
				}
			}
		})
	}
	w.must(func(tx *state.Tx) {
		for i := range machines / 20 {
			tx.Missed(tx.Machine(fmt.Sprint("m", i)), "no answer")
			_ = tx.Drain(fmt.Sprint("m", machines-1-i), nil)
		}
	})
	for b.Loop() {
		totals := health.Totals(w.cell, nil)
		if _, findings := w.examine(admin); len(findings) != 4 || totals.Tasks["running"] != jobs*tasks-jobs/5 {
			b.Fatal(findings, totals.Tasks)
		}
	}
}
