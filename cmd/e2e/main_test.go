//go:build linux

// Package e2e_test runs the real programs against each other on loopback.
//
// What a user sees of borgcfg is a script in testdata: see script_test.go.
// Scenarios that need processes, certificates or arithmetic are Go tests.
package e2e_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"borgcell/cmd/internal/checkout"
	"borgcell/cmd/internal/testbed"
)

const janitorName = "e2e-janitor"

var (
	sourceRoot string
	// scratch holds every cell, and a copy of the checkout's bin and docs/examples that any user can read.
	scratch string
	// taskTools are the scripts in testdata/tools, which are on the PATH of every task.
	taskTools = []string{"gate", "hold", "record"}
)

func binDir() string      { return filepath.Join(scratch, "bin") }
func examplesDir() string { return filepath.Join(scratch, "docs", "examples") }

func TestMain(m *testing.M) {
	var err error
	if os.Args[0] == janitorName {
		err = cleanUpAtEOF(os.Args[1])
	} else {
		err = runTests(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	// These tests mostly wait. The command line is parsed later, and has the last word.
	if err := flag.Set("test.parallel", strconv.Itoa(max(4, runtime.GOMAXPROCS(0)))); err != nil {
		return err
	}
	syscall.Umask(0o022) // Tasks run as other users.
	if sourceRoot, err = checkout.Root(); err != nil {
		return err
	}
	if scratch = os.Getenv(sealedVariable); scratch != "" {
		m.Run()
		return nil
	}
	if scratch, err = os.MkdirTemp("", "borgcell-e2e-"); err != nil {
		return err
	}
	dismiss, err := hireJanitor()
	if err != nil {
		return errors.Join(err, os.Remove(scratch))
	}
	if err = errors.Join(os.Chmod(scratch, 0o755), install()); err == nil {
		m.Run()
	}
	return errors.Join(err, dismiss())
}

func install() error {
	err := errors.Join(testbed.Build(sourceRoot, binDir(), "./cmd/...", "./docs/examples/..."),
		os.CopyFS(examplesDir(), os.DirFS(filepath.Join(sourceRoot, "docs", "examples"))),
		os.CopyFS(binDir(), os.DirFS("testdata/tools")))
	for _, tool := range taskTools {
		err = errors.Join(err, os.Chmod(filepath.Join(binDir(), tool), 0o755))
	}
	return err
}

// hireJanitor starts a process that cleans up after this one, however it ends.
// A panic, a timeout or Ctrl-C runs no test's cleanup, and tasks would go on for ever.
func hireJanitor() (dismiss func() error, err error) {
	janitor := &exec.Cmd{Path: "/proc/self/exe", Args: []string{janitorName, scratch}, Stderr: os.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	lifeline, err := janitor.StdinPipe()
	if err != nil {
		return nil, err
	}
	return func() error { return errors.Join(lifeline.Close(), janitor.Wait()) }, janitor.Start()
}

func cleanUpAtEOF(dir string) error {
	_, err := io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, testbed.Sweep(dir), os.RemoveAll(dir))
}
