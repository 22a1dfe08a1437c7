//go:build linux

package e2e_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
)

// sealedVariable names the scratch folder of the run of the tests that started this one.
const sealedVariable = "BORGCELL_E2E_SEALED"

// sealed runs a test in a network that has only loopback, for programs that listen on every address.
func sealed(t *testing.T, test func(), needs ...string) {
	t.Helper()
	if os.Getenv(sealedVariable) != "" {
		if output, err := exec.Command("ip", "link", "set", "lo", "up").CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		test()
		return
	}
	if t.Parallel(); os.Geteuid() != 0 {
		t.Skip("a network namespace needs root")
	}
	for _, program := range append(needs, "ip") {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
	if err := trackSources(); err != nil {
		t.Fatal(err)
	}
	again := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$", "-test.v", "-test.timeout="+flag.Lookup("test.timeout").Value.String())
	again.Env = append(os.Environ(), sealedVariable+"="+scratch)
	again.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	output, err := again.CombinedOutput()
	if t.Logf("%s", output); err != nil || !regexp.MustCompile(`(?m)^--- PASS: `+t.Name()).Match(output) {
		t.Errorf("it did not pass in its own network: %v", err)
	}
}

func TestAnMPIProgramRunsAsAGangAcrossThreeMachines(t *testing.T) {
	sealed(t, func() {
		r := newCellOfThree(t)
		r.borgcfg("up", "--detach", filepath.Join(examplesDir(), "mpi", "mpi.borg"))
		r.awaitEnd("pi")
		output := r.borgcfg("logs", "pi")
		t.Log(output)
		wantText(t, output, "pi is 3.1415926536, by 3 ranks")
		machines := map[string]bool{}
		for _, task := range r.tasks("pi") {
			machines[task.Machine] = true
			if wantText(t, output, "rank "+filepath.Base(task.Name)+" ran on "+task.Machine); task.State != "succeeded" || task.Attempt != 1 {
				t.Errorf("a task is %v", task)
			}
		}
		if len(machines) != 3 {
			t.Errorf("it ran on %v", machines)
		}
	}, "mpicc.openmpi", "mpirun.openmpi")
}
