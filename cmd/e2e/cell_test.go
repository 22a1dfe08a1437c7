//go:build linux

package e2e_test

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"borgcell/cmd/internal/testbed"
)

func example(name string) string { return filepath.Join(examplesDir(), name) }

func TestAServiceAnswersBesideABatchJobWhoseLogsAreAllReadable(t *testing.T) {
	t.Parallel()
	r := newCellOfThree(t)
	r.borgcfg("up", example("web.borg"))
	web := r.tasks("web")
	wantText(t, r.borgcfg("up", example("crunch.borg")), "admin/crunch succeeded: 200 tasks")

	onMachine := map[string]int{}
	for _, task := range web {
		onMachine[task.Machine]++
		r.wantServing(task)
	}
	if len(web) != 3 || onMachine["m1"] == 0 || onMachine["m2"] == 0 || onMachine["m3"] != 0 {
		t.Errorf("the web tasks are on %v, want three, spread over m1 and m2", onMachine)
	}

	logs := r.borgcfg("logs", "crunch")
	if lines := strings.Count(logs, "\n"); lines != 200 {
		t.Errorf("200 tasks logged %d lines", lines)
	}
	for index := range 200 {
		if line := fmt.Sprintf(`(?m)^\[%d\] +\d+ primes from %d to %d$`, index, index*1000, index*1000+999); !regexp.MustCompile(line).MatchString(logs) {
			t.Fatalf("no line matches %s in:\n%s", line, logs)
		}
	}
	if got, want := r.borgcfg("logs", "crunch/0"), "168 primes from 0 to 999\n"; got != want {
		t.Errorf("the log of crunch/0 is %q, want %q", got, want)
	}
}

func TestAPortThatAStrangerHoldsIsReassigned(t *testing.T) {
	t.Parallel()
	r := newCell(t)
	first := r.takePorts(3)
	r.startBorglet("m1", "--task-ports", fmt.Sprintf("%d-%d", first, first+1))
	strangers := map[uint32]net.Listener{}
	for port := first; port < first+2; port++ {
		listener, err := net.Listen("tcp", testbed.Loopback(port))
		r.check(err)
		defer listener.Close()
		strangers[uint32(port)] = listener
	}

	// With both ports held the first choice must fail, whichever it is. Then the other becomes free.
	r.borgcfg("up", "--detach", r.jobFile(`batch(name = "listener", command = "echo $BORG_PORT_HTTP", ports = ["http"])`))
	var refused uint32
	r.await("the task is refused its port", func() bool {
		for _, event := range r.events("listener") {
			if _, err := fmt.Sscanf(event.Message, "port %d is in use by another process", &refused); err == nil {
				return true
			}
		}
		return false
	})
	delete(strangers, refused)
	for port, listener := range strangers {
		r.check(listener.Close())
		r.borgcfg("wait", "listener") // It has no retries, so the refusals spent none.
		if got, want := r.borgcfg("logs", "listener"), fmt.Sprintln(port); got != want {
			t.Errorf("the task got port %q, want %q", got, want)
		}
	}
	if attempt := r.tasks("listener")[0].Attempt; attempt != 1 {
		t.Errorf("it ran as attempt %d, want 1", attempt)
	}
}

func TestThePlacementBenchmarkRunsOnSimulatedMachines(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	output := strings.TrimSpace(r.expect(0, r.Command("borgbench", "place", "--machines", "20", "--jobs", "3", "--tasks", "10")))
	var result struct {
		Machines int     `json:"machines"`
		Rate     float64 `json:"placed_per_s"`
	}
	r.check(json.Unmarshal([]byte(output[strings.LastIndex(output, "\n")+1:]), &result))
	if result.Machines != 20 || result.Rate <= 0 {
		t.Errorf("want a rate for 20 machines:\n%s", output)
	}
}
