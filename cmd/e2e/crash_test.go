//go:build linux

package e2e_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"google.golang.org/protobuf/proto"

	"borgcell/cell/api"
	"borgcell/cmd/internal/testbed"
)

const (
	loadTasks = 200
	// count prints 1, 2, 3... until its gate opens.
	count = `n=0; until gate -q %s; do echo $((n += 1)); sleep 0.1; done`
	// A keeper's death takes with it the status of a task that ends before it is adopted.
	unknownStatus = "unknown status"
)

// An outage kills something, and returns how to bring it back.
type outage struct {
	name   string
	strike func(r *rig) (restore func())
	// orphansTasks means that tasks lose their parent.
	orphansTasks bool
}

func killMaster(r *rig) func() {
	r.Master.Kill()
	// The submitter's connection must find the new master by itself.
	return func() { r.check(r.StartMaster(r.ctx)) }
}

func killBorglet(r *rig) func() {
	r.borglets["m1"].Kill()
	return func() { r.startBorglet("m1") }
}

func killBoth(r *rig) func() {
	restartMaster, restartBorglet := killMaster(r), killBorglet(r)
	return func() {
		restartBorglet() // It needs no master to start.
		restartMaster()
	}
}

func killKeeper(r *rig) func() {
	offspring, err := testbed.Offspring(r.path("m1"))
	r.check(err)
	for _, process := range offspring {
		// A child of the keeper has its name too, until it execs.
		hasParent := slices.ContainsFunc(offspring, func(other procfs.ProcStat) bool { return other.PID == process.PPID })
		if process.Comm == "borg-keeper" && !hasParent {
			r.check(syscall.Kill(process.PID, syscall.SIGKILL))
			r.await("the keeper is gone", func() bool { return !testbed.Alive(process.PID) })
			return func() {} // The borglet starts the next.
		}
	}
	r.t.Fatal("m1 has no keeper")
	return nil
}

func TestNothingIsLostWhenDaemonsAreKilledUnderLoad(t *testing.T) {
	t.Parallel()
	r := newCellOfThree(t)
	r.borgcfg("up", "--detach", example("web.borg"))
	r.borgcfg("up", "--detach", r.jobFile(`service(name = "counter", replicas = 3, max_per_machine = 1, command = %q)`, fmt.Sprintf(count, "never")))
	r.borgcfg("wait", "web", "counter")
	services := slices.Concat(r.tasks("web"), r.tasks("counter"))
	followed := slices.IndexFunc(services[3:], func(task *api.TaskStatus) bool { return task.Machine == "m1" })
	follower := r.spawn(r.Command("borgcfg", "logs", "--follow", fmt.Sprint("counter/", followed)))
	r.awaitOutput(follower, "\n")

	outages := []outage{{"master", killMaster, false}, {"borglet", killBorglet, false}, {"both", killBoth, false}, {"keeper", killKeeper, true}}
	for i, o := range outages {
		t.Logf("killing the %s", o.name)
		o.endure(r, int32(40+i))
		for _, before := range services {
			if now := r.tasks(before.Name)[0]; now.State != "running" || now.Pid != before.Pid || now.Attempt != 1 || !testbed.Alive(int(now.Pid)) {
				t.Errorf("a service's task was %v, and is %v", before, now)
			}
		}
		for _, task := range services[:3] {
			r.wantServing(task)
		}
		awaitCounting(r, "counter")
		if t.Failed() {
			return
		}
	}

	// By now a finished task has had every chance to run again.
	for line, times := range r.ledger() {
		if times != 1 {
			t.Errorf("%q was recorded %d times", line, times)
		}
	}
	r.borgcfg("down", "counter")
	r.expectExit(0, follower)
	if got, want := followedText(follower), r.logs("counter")[followed]; got != want {
		t.Errorf("following the log through the outages gave:\n%s\nwant:\n%s", got, want)
	}
}

// endure has the outage strike a busy cell. A task on each machine exits with the code meanwhile.
func (o outage) endure(r *rig, code int32) {
	load, quitter := "load-"+o.name, "quitter-"+o.name
	r.borgcfg("up", "--detach", r.jobFile(`batch(name = %q, replicas = 3, max_per_machine = 1, command = %q)`,
		quitter, fmt.Sprintf(count+`; record $BORG_JOB/$BORG_TASK_INDEX counted $n; exit %d`, quitter, code)))
	r.borgcfg("wait", quitter, "--for", "running")
	quitters := r.tasks(quitter)
	// The last task waits for the gate, so the load cannot end before the outage.
	r.borgcfg("up", "--detach", r.jobFile(`batch(name = %q, replicas = %d, cpu = 0.4, ram = "16MiB", command = %q)`, load, loadTasks,
		fmt.Sprintf(`record $BORG_JOB/$BORG_TASK_INDEX; echo "done $BORG_TASK_INDEX"; [ $BORG_TASK_INDEX != %d ] || gate %s`, loadTasks-1, quitter)))
	r.await("the load is under way", func() bool { return r.jobs(load)[0].Tasks.Succeeded >= 20 })
	submitter := startSubmitter(r, o.name)
	submitter.awaitMore(r)
	history := r.events("")

	restore := o.strike(r)
	if o.orphansTasks {
		awaitCounting(r, quitter)
	}
	r.openGate(quitter)
	for _, task := range quitters {
		r.await(task.Name+" has exited", func() bool { return !testbed.Alive(int(task.Pid)) })
	}
	restore()

	submitter.awaitMore(r)
	acknowledged := submitter.stop()
	r.check(r.Connect())
	present := map[string]bool{}
	for _, job := range r.jobs("") {
		present[job.Name] = true
	}
	for _, name := range acknowledged {
		if !present[name] {
			r.t.Errorf("%s was acknowledged, and is gone", name)
		}
	}

	o.checkQuitters(r, quitter, code)
	o.checkLoad(r, load)
	if now := r.events(""); len(now) < len(history) || !slices.EqualFunc(history, now[:len(history)], func(a, b *api.EventStatus) bool { return proto.Equal(a, b) }) {
		r.t.Errorf("the %d events from before the outage are not the first of the %d after it", len(history), len(now))
	}
}

func (o outage) excuses(task *api.TaskStatus) bool {
	return o.orphansTasks && task.Machine == "m1" && task.ExitCode == nil && strings.Contains(task.Reason, unknownStatus)
}

func (o outage) checkQuitters(r *rig, job string, code int32) {
	r.awaitEnd(job)
	logs, ledger := r.logs(job), r.ledger()
	for index, task := range r.tasks(job) {
		if task.State != "failed" || task.Attempt != 1 || task.GetExitCode() != code && !o.excuses(task) {
			r.t.Errorf("a task that exited with %d is %v", code, task)
		}
		if last := lastNumber(r, logs[index]); ledger[fmt.Sprint(task.Name, " counted ", last)] != 1 {
			r.t.Errorf("the log of %s ends at %d, which is not where the task stopped", task.Name, last)
		}
	}
}

func (o outage) checkLoad(r *rig, job string) {
	r.awaitEnd(job)
	tasks, logs, ledger := r.tasks(job), r.logs(job), r.ledger()
	if exits := countKind(r.events(job), "exited"); len(tasks) != loadTasks || exits != loadTasks {
		r.t.Errorf("%s has %d tasks and %d exits in its history, want %d", job, len(tasks), exits, loadTasks)
	}
	for index, task := range tasks {
		if o.excuses(task) {
			continue
		}
		if task.State != "succeeded" || task.Attempt != 1 || ledger[task.Name] != 1 || logs[index] != fmt.Sprintln("done", index) {
			r.t.Errorf("a task ran %d times, logged %q and is %v", ledger[task.Name], logs[index], task)
		}
	}
}

// awaitCounting returns once new lines have reached the log of each of a job's three tasks.
func awaitCounting(r *rig, job string) {
	before := r.logs(job)
	r.await(job+" counts on", func() bool {
		now := r.logs(job)
		for index := range 3 {
			if lastNumber(r, now[index]) <= lastNumber(r, before[index]) {
				return false
			}
		}
		return true
	})
}

// lastNumber checks that a log counts from 1 with no gap and no repeat.
func lastNumber(r *rig, log string) int {
	numbers := strings.Fields(log)
	for i, number := range numbers {
		if number != strconv.Itoa(i+1) {
			r.t.Fatalf("line %d of a log is %q:\n%s", i+1, number, log)
		}
	}
	return len(numbers)
}

// followedText returns the numbers in a follower's output, which also has its remarks on the outages.
func followedText(follower *testbed.Process) string {
	var text strings.Builder
	for line := range strings.Lines(follower.Output()) {
		if _, err := strconv.Atoi(strings.TrimSpace(line)); err == nil {
			text.WriteString(line)
		}
	}
	return text.String()
}
