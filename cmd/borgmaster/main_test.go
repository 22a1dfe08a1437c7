//go:build linux

package main

import (
	"bufio"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/keeper"
	"borgcell/borgmaster"
)

// programVariable makes the test binary the program.
const programVariable = "BORGMASTER_TEST_MAIN"

var check = borglettest.Check

func TestMain(m *testing.M) {
	keeper.RunIfInvoked()
	if os.Getenv(programVariable) != "" {
		main()
	}
	os.Exit(m.Run())
}

// dev prepares to run a job file, with a home and a temporary folder of its own.
func dev(t *testing.T, job string, args ...string) (command *exec.Cmd, temporary string) {
	t.Parallel()
	home, temporary := t.TempDir(), t.TempDir()
	file := filepath.Join(home, "job.borg")
	check(t, os.WriteFile(file, []byte(job), 0o600))
	command = exec.CommandContext(t.Context(), "/proc/self/exe", append([]string{"dev", file, "--listen", "127.0.0.1:0"}, args...)...)
	command.Cancel = func() error { return command.Process.Signal(syscall.SIGTERM) }
	command.Env = []string{programVariable + "=1", "HOME=" + home, "TMPDIR=" + temporary}
	return command, temporary
}

func TestDevStopsItsTasksWhenNobodyIsLeftToWatch(t *testing.T) {
	for name, leave := range map[string]func(*os.Process, io.Closer) error{
		"a hang-up":     func(p *os.Process, _ io.Closer) error { return p.Signal(syscall.SIGHUP) },
		"a broken pipe": func(_ *os.Process, output io.Closer) error { return output.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			command, temporary := dev(t, `batch(name = "wait", command = "echo $$; exec sleep 100")`)
			output, err := command.StdoutPipe()
			check(t, err)
			command.Stderr = t.Output()
			check(t, command.Start())
			line, err := bufio.NewReader(output).ReadString('\n')
			check(t, err)
			pid, err := strconv.Atoi(strings.TrimSpace(line))
			check(t, err)
			check(t, leave(command.Process, output))
			check(t, command.Wait())
			if left, _ := os.ReadDir(temporary); len(left) > 0 || syscall.Kill(pid, 0) == nil {
				t.Errorf("process %d or the files %v are left", pid, left)
			}
		})
	}
}

func wantFailure(t *testing.T, command *exec.Cmd, code int, phrase string) {
	t.Helper()
	output, err := command.CombinedOutput()
	if command.ProcessState.ExitCode() != code || !strings.Contains(string(output), phrase) {
		t.Errorf("got %v, want status %d and %q:\n%s", err, code, phrase, output)
	}
}

func TestDevDoesNotWaitForAJobThatCanNeverRun(t *testing.T) {
	command, _ := dev(t, `batch(name = "huge", command = "true", cpu = 2)`, "--exit", "--cpu", "1")
	wantFailure(t, command, 1, "admin/huge can never run on this machine")
}

func TestDevRefusesAFolderThatServeFounded(t *testing.T) {
	dir := t.TempDir()
	command, _ := dev(t, `batch(name = "job", command = "true")`, "--exit", "--dir", dir)
	master, err := borgmaster.Start(t.Context(), borgmaster.Config{Dir: dir, Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	check(t, master.Close())
	wantFailure(t, command, 2, "'borgmaster serve' founded")
}
