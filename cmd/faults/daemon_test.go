//go:build linux

package faults_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"borgcell/cmd/internal/testbed"
)

const restartDelay = 200 * time.Millisecond

// daemon is a master or a borglet on a host of its own: a network namespace and a small disk.
type daemon struct {
	*run
	name, program, ip string
	// address has the port too.
	address string
	log     *os.File

	mu      sync.Mutex
	process *testbed.Process
	// held keeps it from being restarted.
	held     bool
	diskFull bool
	// excuse says why this process may exit, if it may.
	excuse string
}

const signalled, outOfSpace = "it was signalled", "its disk was full"

func (d *daemon) String() string { return d.name }

func (d *daemon) disk(name string) string { return d.path("live", d.name, name) }

// newDaemon makes the host, and starts nothing.
func (r *run) newDaemon(name, program string, host, port int, diskSize string) *daemon {
	d := &daemon{run: r, name: name, program: program, ip: fmt.Sprint(subnet, host)}
	d.address = fmt.Sprint(d.ip, ":", port)
	r.must(errors.Join(plugIn(name, d.ip), os.Mkdir(d.disk(""), 0o755), unix.Mount("tmpfs", d.disk(""), "tmpfs", 0, "mode=755,size="+diskSize)))
	var err error
	d.log, err = os.Create(r.path("logs", name))
	r.must(err)
	return d
}

// start runs the daemon for the first time, and from then on restarts it as a supervisor would.
func (d *daemon) start(flags ...string) {
	d.must(d.spawn(append(flags, "--listen", d.address)...))
	ctx, cancel := context.WithTimeout(d.ctx, patience)
	defer cancel()
	d.must(d.process.AwaitReady(ctx))
	d.supervisors.Go(d.supervise)
}

func (d *daemon) spawn(flags ...string) error {
	line := append(d.onHost(d.path("bin", d.program), "serve", "--dir", d.disk("data")), flags...)
	command := exec.Command(line[0], line[1:]...)
	command.Env, command.Stdout = []string{"PATH=" + os.Getenv("PATH"), "GORACE=halt_on_error=1"}, d.log
	fmt.Fprintf(d.log, "--- %s started\n", clock(time.Now()))
	process, err := testbed.Spawn(command)
	if err == nil {
		if d.process, d.excuse = process, ""; d.diskFull {
			d.excuse = outOfSpace
		}
	}
	return err
}

func (d *daemon) supervise() {
	for {
		code := d.process.ExitCode(d.ctx) // It kills the process when the run ends.
		fmt.Fprintf(d.log, "--- %s exited with %d\n", clock(time.Now()), code)
		d.judgeExit(code, d.process.Output())
		for restarted := false; !restarted; restarted = d.restart() {
			if !pause(d.ctx, restartDelay) {
				return
			}
		}
	}
}

func (d *daemon) judgeExit(code int, output string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	crashed := d.excuse != outOfSpace && (strings.Contains(output, "\npanic: ") || strings.Contains(output, "\nfatal error: "))
	switch {
	case d.excuse == "" || crashed || strings.Contains(output, "DATA RACE"):
		d.fail("%s exited with %d, and should not have. Its log ends:\n%s", d, code, output[max(0, len(output)-4000):])
	case d.excuse == outOfSpace && !d.held && d.ctx.Err() == nil:
		d.note("%s exited with %d, since %s", d, code, d.excuse)
		d.count(diskExits, 1)
	}
}

func (d *daemon) restart() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held {
		return false
	}
	if err := d.spawn(); err != nil {
		d.fail("restarting %s: %v", d, err)
	}
	return true
}

// stop sends a signal that ends the daemon, which stays down until release. That waits for its exit.
func (d *daemon) stop(signal syscall.Signal) (release func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held = true; d.excuse == "" {
		d.excuse = signalled
	}
	process := d.process
	process.Signal(signal)
	return func() error {
		ctx, cancel := context.WithTimeout(d.ctx, patience)
		defer cancel()
		if process.ExitCode(ctx); ctx.Err() != nil {
			return fmt.Errorf("%s did not exit on the signal %q", d, signal)
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.held = false
		return nil
	}
}

func (d *daemon) suspend() (resume func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	process := d.process
	process.Signal(syscall.SIGSTOP)
	return func() { process.Signal(syscall.SIGCONT) }
}

// fillDisk takes all the free space. If greedy it goes on to take whatever the daemon frees, its headroom too.
func (d *daemon) fillDisk(greedy bool) (free func() error, err error) {
	filler, err := os.Create(d.disk("filler"))
	if err != nil {
		return nil, err
	}
	d.setDiskFull(true)
	ctx, stop := context.WithCancel(d.ctx)
	var filling sync.WaitGroup
	if err = fill(filler); err == nil && greedy {
		filling.Go(func() {
			for pause(ctx, 50*time.Millisecond) {
				if err := fill(filler); err != nil {
					d.fail("filling the disk of %s: %v", d, err)
				}
			}
		})
	}
	return func() error {
		stop()
		filling.Wait()
		defer d.setDiskFull(false)
		return errors.Join(filler.Close(), os.Remove(filler.Name()))
	}, err
}

func (d *daemon) setDiskFull(full bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.diskFull, d.excuse = full, outOfSpace
}

func fill(filler *os.File) error {
	for {
		var disk unix.Statfs_t
		info, err := filler.Stat()
		if err = errors.Join(err, unix.Statfs(filepath.Dir(filler.Name()), &disk)); err != nil || disk.Bavail == 0 {
			return err
		}
		// In pieces, since all of one is undone if the daemon takes some of the space first.
		size := min(int64(disk.Bavail*uint64(disk.Bsize)), 32<<20)
		if err := unix.Fallocate(int(filler.Fd()), 0, info.Size(), size); err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
