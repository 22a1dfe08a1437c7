//go:build linux

package borglet

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/cell"
	"borgcell/cell/api"
)

// quickCheck runs a shell command often, and is otherwise patient.
func quickCheck(shell string) *cell.HealthCheck {
	hour := durationpb.New(time.Hour)
	return &cell.HealthCheck{Kind: cell.HealthCheck_COMMAND, Shell: shell, Interval: durationpb.New(20 * time.Millisecond), Timeout: hour, StartWithin: hour}
}

func (o order) checked(check *cell.HealthCheck) order {
	o.spec.Health = (&cell.JobSpec{Health: check}).WithDefaults("").Health
	return o
}

func (r *rig) awaitHealth(o order, state string) (latest *cell.Progress) {
	r.t.Helper()
	eventually(r.t, "the task is "+state, func() bool {
		latest = r.Latest(o.Id)
		return latest.GetPhase() == cell.Progress_RUNNING && latest.HealthState() == state
	})
	return latest
}

// words returns those of a file in the task's folder, which need not exist.
func (r *rig) words(o order, name string) []string {
	text, _ := os.ReadFile(r.workFile(o, name))
	return strings.Fields(string(text))
}

func (r *rig) awaitWords(o order, name string, count int) []string {
	r.t.Helper()
	eventually(r.t, name+" has grown", func() bool { return len(r.words(o, name)) >= count })
	return r.words(o, name)
}

func awaitReaped(t *testing.T, pids ...string) {
	t.Helper()
	for _, pid := range pids {
		eventually(t, "process "+pid+" is reaped", func() bool { return !exists("/proc/" + pid) })
	}
}

func awaitAllGone(t *testing.T, pids ...string) {
	t.Helper()
	for _, text := range pids {
		pid, err := strconv.Atoi(text)
		check(t, err)
		awaitGone(t, pid)
	}
}

func TestATaskIsUnreadyUntilItPassesAndWheneverItFails(t *testing.T) {
	r := started(t)
	o := r.service(idle).checked(quickCheck("test -e well || { echo no file; exit 3; }"))
	o.spec.Health.RestartAfter = durationpb.New(time.Hour)
	pid := r.launch(o)
	if first := r.AwaitPhase(o.Id, cell.Progress_RUNNING); !first.Unready {
		t.Errorf("it began as %v", first)
	}
	r.open(o, "well")
	r.awaitHealth(o, cell.Healthy)
	check(t, os.Remove(r.workFile(o, "well")))
	wantText(t, r.awaitHealth(o, cell.Unhealthy).Health.Saw, "its command exited with status 3")
	output, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id, Check: true})
	check(t, err)
	wantText(t, output[api.LogData_STDOUT], "no file\n")
	r.open(o, "well")
	if now := r.awaitHealth(o, cell.Healthy); int(now.Pid) != pid || now.Health.Saw != "" {
		t.Errorf("it has come to %v", now)
	}
	wantText(t, r.stdout(o), "up\n")
}

func TestATaskThatStaysUnhealthyIsRestartedEvenAcrossTheBorgletsRestart(t *testing.T) {
	t.Parallel()
	r := newRig(t).startProcess(plainly)
	o := r.service(`trap "echo stopping >>stops; ` + gate("end") + `; exit 0" TERM; touch well; echo up; while :; do sleep 0.01; done`).checked(quickCheck("test -e well"))
	o.spec.Health.RestartAfter = durationpb.New(0)
	r.launch(o)
	r.awaitHealth(o, cell.Healthy)
	check(t, os.Remove(r.workFile(o, "well")))
	r.awaitWords(o, "stops", 1)
	r.down()
	r.open(o, "end")
	r.start()
	again := r.Await(o.Id, func(p *cell.Progress) bool { return p.Restarts == 1 && p.Phase == cell.Progress_RUNNING && !p.Unready })
	wantExit(t, again.Exit, cell.Exit_UNHEALTHY, 0, "failed its health check: its command exited with status 1")
	if again.UnhealthyExits != 1 {
		t.Errorf("it has come to %v", again)
	}
}

func TestATaskThatNeverPassesIsRestartedAfterItsTimeToStart(t *testing.T) {
	r := started(t)
	o := r.service(idle).checked(quickCheck(""))
	o.spec.Health.Argv, o.spec.Health.StartWithin = []string{"no-such-probe"}, durationpb.New(50*time.Millisecond)
	r.place(o)
	again := r.Await(o.Id, func(p *cell.Progress) bool { return p.UnhealthyExits >= 2 })
	wantExit(t, again.Exit, cell.Exit_UNHEALTHY, 143, "was not healthy within 50ms", `"no-such-probe" was not found`)
}

func TestHealthSurvivesTheBorgletAndTheKeeperWithoutABlip(t *testing.T) {
	t.Parallel()
	r := newRig(t).startProcess(plainly)
	o := r.service(idle).checked(quickCheck(`echo . >>probes; test "$KEY" = value`))
	o.spec.Env, o.spec.Health.Failures = map[string]string{"KEY": "value"}, new(uint32(1))
	r.launch(o)
	before := r.awaitHealth(o, cell.Healthy)
	r.restart()
	for _, upset := range []func(){func() {}, r.killKeeper} {
		upset()
		r.awaitWords(o, "probes", len(r.words(o, "probes"))+3)
	}
	r.Sync()
	if reports := r.Reports(o.Id); slices.ContainsFunc(reports, func(p *cell.Progress) bool { return p.Supersedes(before) || before.Supersedes(p) }) {
		t.Errorf("after %v came %v", before, reports)
	}
}

// hangingProbe checks that no process of a probe outlives its timeout, not even as a zombie.
func hangingProbe(t *testing.T, r *rig, children string) {
	t.Helper()
	o := r.service(idle).checked(quickCheck(`trap "" TERM; for pid in $(cat pids); do test -e /proc/$pid && grep -v ') Z ' /proc/$pid/stat >>piled; done; ` +
		children + `; echo $$ >>pids; echo . >>probes; wait`))
	o.spec.Health.Timeout = durationpb.New(300 * time.Millisecond)
	pid := r.launch(o)
	r.awaitWords(o, "probes", 3)
	r.Await(o.Id, func(p *cell.Progress) bool { return p.Health.GetSaw() == "no answer within 300ms" })
	awaitReaped(t, r.words(o, "pids")...)
	if piled := r.words(o, "piled"); len(piled) > 0 || !running(pid) {
		t.Errorf("the task runs: %v, and a probe found these of earlier ones: %v", running(pid), piled)
	}
}

func TestAHealthScriptThatHangsLeavesNoProcessBehind(t *testing.T) {
	hangingProbe(t, started(t), "sleep 3600 & echo $! >>pids; (sleep 3600 & echo $! >>pids)")
}

func TestIsolationKillsEvenWhatAHangingHealthScriptHasDetached(t *testing.T) {
	t.Parallel()
	hangingProbe(t, confined(t).start(), "sleep 3600 & echo $! >>pids; (setsid sleep 3600 & echo $! >>pids)")
}
