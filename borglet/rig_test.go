//go:build linux

package borglet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borglet/borglettest"
	"borgcell/borglet/disk"
	"borgcell/borglet/keeper"
	"borgcell/cell"
	"borgcell/cell/api"
)

// configVariable makes the test binary a borglet, so that tests have one to kill.
const configVariable = "BORGLET_TEST_CONFIG"

// userVariable has such a borglet give up root for that user.
const userVariable = "BORGLET_TEST_USER"

const (
	machineName = "m"
	adaUID      = 1900000001
	bobUID      = 1900000002
)

var (
	check      = borglettest.Check
	eventually = borglettest.Eventually
)

func TestMain(m *testing.M) {
	keeper.RunIfInvoked()
	if len(os.Args) > 1 && os.Args[1] == hogArgument {
		runHog(os.Args[2:])
	}
	if uid, err := strconv.Atoi(os.Getenv(userVariable)); err == nil && os.Geteuid() == 0 {
		log.Fatal(errors.Join(syscall.Setgid(uid), syscall.Setuid(uid), syscall.Exec("/proc/self/exe", os.Args, os.Environ())))
	}
	if encoded := os.Getenv(configVariable); encoded != "" {
		serveUntilKilled(encoded)
	}
	os.Exit(m.Run())
}

func serveUntilKilled(encoded string) {
	var config Config
	err := json.Unmarshal([]byte(encoded), &struct {
		*Config
		Accepted any
	}{Config: &config})
	if err == nil {
		var b *Borglet
		if b, err = Start(context.Background(), config); err == nil {
			fmt.Println(b.Address())
			_, _ = io.Copy(io.Discard, os.Stdin) // The test holds it open, so this cannot outlive the test.
			err = b.Close()
		}
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// rig is one borglet with real processes, and a fake master.
type rig struct {
	*borglettest.Link
	t      testing.TB
	master *borglettest.Master
	config Config
	// One of these is set while the borglet is up.
	borglet *Borglet
	process *exec.Cmd
	lastID  uint64
}

// newRig does not start the borglet. Its folder is private, oddly named, and too deep for a socket's address.
func newRig(t testing.TB) *rig {
	r := &rig{t: t, master: borglettest.NewMaster(t)}
	private := filepath.Join(t.TempDir(), "a private folder")
	check(t, os.Mkdir(private, 0o700))
	r.config = Config{
		Dir: filepath.Join(private, strings.Repeat("deep", 25)), Listen: "127.0.0.1:0", Join: r.master.Token.String(),
		Name: machineName, Offer: Offer{CPUMillis: 100_000, RAM: cell.TiB},
	}
	t.Cleanup(r.tearDown)
	return r
}

func started(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return newRig(t).start()
}

func (r *rig) tryStart() (err error) {
	config := r.config
	config.Logger = slog.New(slog.NewTextHandler(r.t.Output(), nil))
	r.borglet, err = Start(r.t.Context(), config)
	return err
}

func (r *rig) start() *rig {
	r.t.Helper()
	check(r.t, r.tryStart())
	r.link(r.borglet.Address())
	return r
}

// startProcess starts the borglet as a process of its own, through a shell command that ends in "$0".
func (r *rig) startProcess(wrapper string) *rig {
	r.t.Helper()
	encoded, err := json.Marshal(struct {
		Config
		Accepted any
	}{Config: r.config})
	check(r.t, err)
	self, err := os.Executable()
	check(r.t, err)
	r.process = exec.Command("/bin/sh", "-c", wrapper, self)
	r.process.Env = append(os.Environ(), configVariable+"="+string(encoded), "BORG_JOIN="+r.config.Join)
	r.process.Stderr = r.t.Output()
	_, err = r.process.StdinPipe()
	check(r.t, err)
	stdout, err := r.process.StdoutPipe()
	check(r.t, err)
	check(r.t, r.process.Start())
	var address string
	_, err = fmt.Fscanln(stdout, &address)
	check(r.t, err)
	r.link(address)
	return r
}

const plainly = `exec "$0"`

func (r *rig) link(address string) {
	r.t.Helper()
	eventually(r.t, "the machine has registered", func() bool { return r.master.Machine(machineName).Address == address })
	r.Link = r.master.Poll(r.t, machineName, &api.Position{Incarnation: 1, Epoch: 1})
}

// down closes a borglet of this process, or sends SIGKILL to one of its own.
func (r *rig) down() {
	r.t.Helper()
	if r.borglet != nil {
		check(r.t, r.borglet.Close())
	}
	if r.process != nil {
		check(r.t, r.process.Process.Kill())
		_ = r.process.Wait()
	}
	r.borglet, r.process = nil, nil
}

func (r *rig) restart() {
	r.t.Helper()
	r.down()
	r.start()
}

func (r *rig) tearDown() {
	if r.borglet == nil && (r.process != nil || r.keeperPID() != 0) {
		r.down()
		var err error
		r.borglet, err = Start(context.Background(), Config{Dir: r.config.Dir, Listen: r.config.Listen, Logger: slog.New(slog.DiscardHandler)})
		check(r.t, err)
	}
	if r.borglet != nil {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		check(r.t, r.borglet.Shutdown(now))
	}
	eventually(r.t, "the keeper is gone", func() bool { return r.keeperPID() == 0 })
	if text, _ := os.ReadFile(filepath.Join(r.config.Dir, keeperDir, "keeper.log")); strings.Contains(string(text), "DATA RACE") {
		r.t.Errorf("the keeper's log has:\n%s", text)
	}
	_ = disk.RemoveAll(r.config.Dir) // What is left, t.TempDir reports.
}

// keeperPID returns 0 if the rig's folder has no keeper.
func (r *rig) keeperPID() int {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if args, _ := process.CmdLine(); len(args) > 1 && args[0] == "borg-keeper" && args[1] == filepath.Join(r.config.Dir, keeperDir) {
			if output, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/1", process.PID)); output == os.DevNull { // Not a task about to exec.
				return process.PID
			}
		}
	}
	return 0
}

func (r *rig) killKeeper() {
	r.t.Helper()
	pid := r.keeperPID()
	if pid == 0 {
		r.t.Fatal("there is no keeper")
	}
	check(r.t, syscall.Kill(pid, syscall.SIGKILL))
	awaitGone(r.t, pid)
}

func running(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	stat, err := process.Stat()
	return err == nil && (stat.State != "Z" || stat.NumThreads > 1)
}

func awaitGone(t testing.TB, pid int) {
	t.Helper()
	eventually(t, fmt.Sprintf("process %d is gone", pid), func() bool { return !running(pid) })
}

// order is a placement and its launch.
type order struct {
	*cell.Placement
	launch *api.Launch
	spec   *cell.JobSpec
}

func (r *rig) batch(shell string) order {
	r.lastID++
	spec := (&cell.JobSpec{Kind: cell.JobSpec_BATCH, Name: "job", Shell: shell, Backoff: durationpb.New(time.Millisecond)}).WithDefaults(borglettest.TokenCreator)
	return order{
		Placement: &cell.Placement{Id: r.lastID, JobId: r.lastID, Version: 1},
		launch:    &api.Launch{Version: &cell.Version{JobId: r.lastID, Number: 1, Spec: spec}, Replicas: 1, Uid: adaUID},
		spec:      spec,
	}
}

func (r *rig) service(shell string) order {
	o := r.batch(shell)
	o.spec.Kind = cell.JobSpec_SERVICE
	return o
}

func (o order) stopping() order {
	o.Placement = proto.CloneOf(o.Placement)
	o.StopReason = "the job was taken down"
	return o
}

func request(orders ...order) *api.PollRequest {
	request := &api.PollRequest{}
	for _, o := range orders {
		request.Placements = append(request.Placements, o.Placement)
		request.Launches = append(request.Launches, o.launch)
	}
	return request
}

func (r *rig) place(orders ...order) {
	r.t.Helper()
	r.Send(request(orders...))
	check(r.t, r.Err())
}

func (r *rig) confirm(o order) { r.Send(&api.PollRequest{Confirmed: []uint64{o.Id}}) }

// launch places a task and returns its pid, once it has written something.
func (r *rig) launch(o order) int {
	r.t.Helper()
	r.place(o)
	pid := r.AwaitPhase(o.Id, cell.Progress_RUNNING).Pid
	eventually(r.t, "the task has spoken", func() bool { return r.stdout(o) != "" })
	return int(pid)
}

func (r *rig) end(o order) *cell.Exit {
	r.t.Helper()
	return r.AwaitPhase(o.Id, cell.Progress_ENDED).Exit
}

// run returns the output of a task that must succeed.
func (r *rig) run(o order) string {
	r.t.Helper()
	r.place(o)
	exit := r.end(o)
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id})
	if err != nil || !exit.Succeeded() {
		r.t.Fatalf("the task ended with %v; its log is %q, %v", exit, text, err)
	}
	return text[api.LogData_STDOUT]
}

func (r *rig) stdout(o order) string {
	r.t.Helper()
	text, err := r.ReadLog(&api.ReadLogRequest{PlacementId: o.Id})
	check(r.t, err)
	return text[api.LogData_STDOUT]
}

func (r *rig) workFile(o order, name string) string {
	return filepath.Join(r.config.Dir, workDir, fmt.Sprint(o.Id), name)
}

// gate is a shell command that waits until the test calls open with the same name.
func gate(name string) string { return fmt.Sprintf("until [ -e %s ]; do sleep 0.01; done", name) }

func (r *rig) open(o order, name string) {
	r.t.Helper()
	check(r.t, os.WriteFile(r.workFile(o, name), nil, 0o644))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

const noCode = keeper.NoCode

func wantExit(t *testing.T, exit *cell.Exit, cause cell.Exit_Cause, code int32, phrases ...string) {
	t.Helper()
	missing := slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(exit.Reason, phrase) })
	if missing || exit.Cause != cause || (exit.Code == nil) != (code == noCode) || exit.Code != nil && *exit.Code != code {
		t.Errorf("got the exit {%v}, want %v with code %d and a reason with %q", exit, cause, code, phrases)
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %.500q, want %.500q", got, want)
	}
}

func needRoot(t *testing.T, why string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("only root can " + why)
	}
}
