//go:build linux

package faults_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"borgcell/cmd/internal/checkout"
	"borgcell/cmd/internal/testbed"
)

// sandboxVariable holds the run's folder, and is set only inside the sandbox.
const sandboxVariable = "BORG_FAULTS_SANDBOX"

// The shell stays as process 1, to reap the keepers that killed borglets orphan. Namespaces are named
// in /run. Cgroups are hidden because they alone would outlast the sandbox.
const sandboxInit = `set -e
mount -t tmpfs tmpfs /run
mount -t tmpfs -o ro tmpfs /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs "$` + sandboxVariable + `/live"
umask 022
"$@"
exit`

// runInSandbox builds the programs, and runs the test again in network, mount and process
// namespaces of its own. However this process ends, the kernel removes all that is in them.
func runInSandbox(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("making namespaces and mounts needs root")
	}
	if *faultCount < 0 || *masterCount < 1 || *masterCount > maxMasters {
		t.Fatalf("-faults cannot be negative, and -masters is from 1 to %d", maxMasters)
	}
	if len(chosenKinds()) == 0 {
		t.Fatalf("no kind of fault for %d masters has %q in its name", *masterCount, *onlyKinds)
	}
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	for _, tool := range []string{"ip", "nft", "unshare", "nsenter", "flock"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("it needs iproute2, nftables and util-linux: %v", err)
		}
	}
	dir, err := os.MkdirTemp("", "borgcell-faults-")
	if err != nil {
		t.Fatal(err)
	}
	keepLogs := false
	defer func() {
		if err := os.RemoveAll(filepath.Join(dir, "bin")); err != nil || !keepLogs && os.RemoveAll(dir) != nil {
			t.Errorf("%s cannot be cleared", dir)
		}
	}()
	if err := install(dir); err != nil {
		t.Fatal(err)
	}

	args := []string{
		fmt.Sprint("-seed=", cmp.Or(*seed, 1+rand.Uint64N(1e9))), fmt.Sprint("-faults=", *faultCount), fmt.Sprint("-masters=", *masterCount),
	}
	if *onlyKinds != "" {
		args = append(args, "-only="+*onlyKinds)
	}
	t.Logf("running with %s in %s", args, dir)
	sandbox := exec.Command("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", sandboxInit, "sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	sandbox.Args = append(sandbox.Args, args...)
	if deadline, ok := t.Deadline(); ok { // Sooner, so that it is the sandbox's stacks that are printed.
		sandbox.Args = append(sandbox.Args, fmt.Sprint("-test.timeout=", time.Until(deadline)*99/100))
	}
	sandbox.Env = append(os.Environ(), sandboxVariable+"="+dir)
	sandbox.Stdout, sandbox.Stderr = t.Output(), t.Output()
	sandbox.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // That signal comes when the thread ends.
	defer runtime.UnlockOSThread()
	if err := sandbox.Run(); err != nil {
		keepLogs = true
		t.Errorf("the run with %s failed (%v): its timeline and the daemons' logs are in %s", args, err, filepath.Join(dir, "logs"))
	}
}

func install(dir string) error {
	bin := filepath.Join(dir, "bin")
	root, err := checkout.Root()
	if err != nil {
		return err
	}
	// Tasks run as other users.
	err = errors.Join(checkout.Track(root), os.Chmod(dir, 0o755), os.Mkdir(bin, 0o755), os.Mkdir(filepath.Join(dir, "logs"), 0o755), os.Mkdir(filepath.Join(dir, "live"), 0o755))
	if err != nil {
		return err
	}
	build := []string{"./cmd/borgmaster", "./cmd/borglet", "./cmd/borgcfg"}
	if *plantName != "" {
		overlay, err := plant(root, bin, *plantName)
		if err != nil {
			return err
		}
		build = append([]string{"-overlay", overlay}, build...)
	}
	return testbed.Build(root, bin, build...)
}
