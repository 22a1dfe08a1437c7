package operate

import (
	"testing"
	"time"

	"borgcell/cell/api"
)

func TestTimeLeftGoesByThePaceSinceTasksBeganToRun(t *testing.T) {
	var p pace
	for _, step := range []struct {
		seconds       time.Duration
		running, done uint32
		want          string
	}{
		{0, 0, 0, ""}, // The wait for room says nothing of the pace.
		{600, 10, 0, ""},
		{610, 10, 10, "; about 1m30s left"},
		{615, 10, 10, "; about 1m25s left"},
		{650, 10, 50, "; about 50s left"},
		{900, 10, 50, ""},
	} {
		job := &api.JobStatus{Kind: "batch", Replicas: 100, Tasks: &api.TaskCounts{Running: step.running, Succeeded: step.done}}
		now := time.Unix(0, 0).Add(step.seconds * time.Second)
		if p.note(job, now); p.left(job, now) != step.want {
			t.Errorf("after %d seconds it says %q, want %q", step.seconds, p.left(job, now), step.want)
		}
	}
}
