//go:build linux

package e2e_test

import (
	"strings"
	"testing"
)

func TestAWatchOutlastsItsMaster(t *testing.T) {
	t.Parallel()
	r, masters := newReplicatedCell(t)
	r.awaitMasters(masters...)
	submit := func(name string) {
		r.borgcfg("up", "--detach", r.jobFile(`service(name = %q, command = "true")`, name))
	}
	submit("first")
	tasks := r.spawn(r.Command("borgcfg", "get", "tasks", "--watch", "--columns", "state,why", "-o", "json"))
	events := r.spawn(r.Command("borgcfg", "get", "events", "--watch", "--where", `kind == "submitted"`, "--limit", "1"))
	r.awaitOutput(tasks, `{"change":"synced"}`)
	r.awaitOutput(events, "/first")

	// Whichever master a watch is on, it ends.
	for _, m := range masters {
		m.Kill()
	}
	for _, m := range masters[1:] {
		r.startReplica(m)
	}
	submit("second")
	r.awaitOutput(tasks, `/second is pending: the cell has no machines."}}`)
	r.borgcfg("down", "first")
	r.awaitOutput(tasks, `{"change":"removed","key":"`)
	r.awaitOutput(events, "/second")
	if got := tasks.Output(); strings.Count(got, `"added"`) != 2 || strings.Count(got, `"removed"`) != 1 {
		t.Errorf("the watch of tasks printed:\n%s", got)
	}
	if got := events.Output(); strings.Count(got, "/first") != 1 || strings.Count(got, "/second") != 1 {
		t.Errorf("the watch of events printed:\n%s", got)
	}
}
