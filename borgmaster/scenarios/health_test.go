package scenarios

import (
	"strconv"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"borgcell/borgmaster/views"
	"borgcell/cell"
)

// setHealth reports what a borglet's check has found of a running placement. It is healthy if that saw nothing.
func (w *world) setHealth(p *cell.Placement, saw string) {
	progress := proto.CloneOf(p.Progress)
	progress.Unready, progress.Health = saw != "", &cell.Health{Saw: saw, FirstPassedMs: progress.StartedMs}
	progress.HealthChanges++
	w.report(p, progress)
}

// failCheck reports that a placement's check has ended a launch.
func (w *world) failCheck(p *cell.Placement) {
	progress := &cell.Progress{
		Phase: cell.Progress_BACKOFF, Restarts: p.Progress.GetRestarts(), UnhealthyExits: p.Progress.GetUnhealthyExits() + 1,
		Exit: &cell.Exit{Cause: cell.Exit_UNHEALTHY, Reason: "failed its health check"},
	}
	if p.Progress.GetPhase() == cell.Progress_BACKOFF {
		progress.Restarts++
	}
	w.report(p, progress)
}

// health runs the commands of stories about health checks, on the named tasks. It tells their events, and the job's unhealthy tasks.
func (s *step) health() {
	from, job := len(s.feed), s.cell.JobNamed(s.name(s.words[0]).JobName())
	for _, word := range s.words {
		for range option(s, "times", "1", strconv.Atoi) {
			switch p := job.Placement(s.name(word).Index); s.data.Cmd {
			case "unhealthy":
				s.setHealth(p, "answered 503")
			case "healthy":
				s.setHealth(p, "")
			case "late-report": // It left the borglet before the last one did.
				late := proto.CloneOf(p.Progress)
				late.Unready, late.HealthChanges = !late.Unready, late.HealthChanges-1
				s.report(p, late)
			default:
				s.failCheck(p)
			}
		}
	}
	for _, changes := range s.feed[from:] {
		for _, event := range changes.Events {
			if event.Kind != "restarting" {
				s.say("%s %s: %s", event.Kind, views.Event(event).Subject, event.Message)
			}
		}
	}
	s.say("%d serving, %d unready", job.Placed.Serving, views.Job(s.cell, job).Tasks.Unready)
}

func (w *world) anyHealth(t *rapid.T, p *cell.Placement) {
	switch happens := rapid.IntRange(0, 2).Draw(t, "health"); {
	case w.cell.VersionOf(p).Spec.Kind != cell.JobSpec_SERVICE || p.Progress == nil:
	case happens == 0 || p.Progress.Phase != cell.Progress_RUNNING:
		w.failCheck(p)
	default:
		w.setHealth(p, []string{"", "answered 503"}[happens-1])
	}
}
