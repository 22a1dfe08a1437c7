//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// A sandbox is a peer's folder and daemons. The daemons end with the PID namespace.
type sandbox struct {
	peer Peer
	dir  string
	env  []string
	// user is nil for root.
	user    *syscall.Credential
	daemons []int
	// fail ends the trial. It is how write and start report, and how a daemon's exit does.
	fail context.CancelCauseFunc
}

func newSandbox(t trial, fail context.CancelCauseFunc) *sandbox {
	box := &sandbox{peer: t.Peer, dir: t.Dir, env: []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR=" + t.Dir}, fail: fail}
	if !t.Weigh {
		box.env = append(box.env, "GOGC=400")
	}
	return box
}

func (b *sandbox) path(name string) string { return filepath.Join(b.dir, name) }

func (b *sandbox) check(err error) {
	if err != nil {
		b.fail(err)
	}
}

// write returns the path of a new file that only the daemons' user can read.
func (b *sandbox) write(name, content string) string {
	b.check(os.WriteFile(b.path(name), []byte(content), 0o600))
	if b.user != nil {
		b.check(os.Chown(b.path(name), int(b.user.Uid), int(b.user.Gid)))
	}
	return b.path(name)
}

func (b *sandbox) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, filepath.Join(b.peer.Folder, program), args...)
	command.Dir, command.Env, command.SysProcAttr = b.dir, b.env, &syscall.SysProcAttr{Credential: b.user}
	return command
}

func (b *sandbox) start(ctx context.Context, program string, args ...string) {
	log, err := os.Create(b.path(fmt.Sprintf("%d-%s.log", len(b.daemons), filepath.Base(program))))
	if err != nil {
		b.fail(err)
		return
	}
	defer log.Close()
	command := b.command(ctx, program, args...)
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		b.fail(err)
		return
	}
	b.daemons = append(b.daemons, command.Process.Pid)
	go func() {
		_ = command.Wait() // ProcessState has it.
		b.fail(fmt.Errorf("%s ended: %v", program, command.ProcessState))
	}()
}

func (b *sandbox) output(ctx context.Context, program string, args ...string) (string, error) {
	output, err := b.command(ctx, program, args...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s failed: %s", program, failed.Stderr)
	}
	return strings.TrimSpace(string(output)), err
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+`)

func (b *sandbox) version(ctx context.Context) (string, error) {
	text, err := b.output(ctx, programs[b.peer.Name][0], "--version")
	if version := versionPattern.FindString(text); b.peer.Name != Kubernetes || err != nil {
		return version, err
	}
	etcd, err := b.output(ctx, "etcd", "--version")
	return versionPattern.FindString(text) + " on etcd " + versionPattern.FindString(etcd), err
}

func (b *sandbox) residentMiB() (sum float64, err error) {
	for _, pid := range b.daemons {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return 0, err
		}
		stat, err := process.Stat()
		if err != nil {
			return 0, err
		}
		sum += float64(stat.ResidentMemory()) / (1 << 20)
	}
	return sum, nil
}

// lastWords returns the end of each daemon's log.
func lastWords(dir string) (text string) {
	const most = 600
	logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, log := range logs {
		if content, _ := os.ReadFile(log); len(content) > 0 {
			text += fmt.Sprintf("%s ends: %s", filepath.Base(log), content[max(0, len(content)-most):])
		}
	}
	return text
}

const (
	retryPause = 20 * time.Millisecond
	// patience is for one step, such as a daemon's start or one job's placement.
	patience = 5 * time.Minute
)

// retry returns once try succeeds, or else its last error.
func retry(ctx context.Context, try func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(retryPause) {
		if err := try(); err == nil || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
	}
}
