//go:build linux

// Package peers gives a benchmark's work to Nomad, Kubernetes or Slurm, each with the best settings that we know.
// A peer runs in network and PID namespaces of its own, so it reaches only itself and ends with its trial.
package peers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"borgcell/cmd/borgbench/internal/workload"
)

// Name is a peer's.
type Name string

// The peers.
const (
	Nomad      Name = "Nomad"
	Kubernetes Name = "Kubernetes"
	Slurm      Name = "Slurm"
)

// programs are those that a peer's folder must hold. The first can say its version.
var programs = map[Name][]string{
	Nomad:      {"nomad"},
	Kubernetes: {"kube-apiserver", "kube-scheduler", "kube-controller-manager", "etcd"},
	Slurm:      {"usr/bin/sinfo", "usr/bin/sbatch", "usr/bin/squeue", "usr/sbin/munged", "usr/sbin/slurmctld-wlm", "usr/sbin/slurmd-wlm", "usr/sbin/slurmstepd-wlm"},
}

// Peer is one that is installed.
type Peer struct {
	Name   Name
	Folder string
}

// Find returns the peer whose programs are in a folder, or in its bin.
func Find(name Name, folder string) (Peer, error) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return Peer{}, err
	}
	if _, err := os.Stat(filepath.Join(folder, "bin", programs[name][0])); err == nil {
		folder = filepath.Join(folder, "bin")
	}
	for _, program := range programs[name] {
		if _, err := exec.LookPath(filepath.Join(folder, program)); err != nil {
			return Peer{}, fmt.Errorf("%s is not in %s: it has no program %s", name, folder, program)
		}
	}
	if os.Geteuid() != 0 {
		return Peer{}, fmt.Errorf("running %s needs root, for its namespaces", name)
	}
	return Peer{name, folder}, nil
}

// Work is one of Place, Latency and Launch.
type Work struct {
	Place *workload.Placing
	// Weigh is for when memory is the figure. It leaves garbage collection as it comes, and waits for Settle before the reading.
	Weigh  bool
	Settle time.Duration
	// Latency is how many tasks to start one at a time, and Launch how many at once.
	Latency, Launch int
}

// Outcome is what a peer did.
type Outcome struct {
	Version string
	Tasks   int
	Took    time.Duration
	// Starts has how long each task of Latency took.
	Starts []time.Duration
	// MiB is the resident memory of all the daemons, after Place.
	MiB float64
}

// trial is what crosses into the namespaces.
type trial struct {
	Peer
	Work
	Dir string
}

// Subcommand is the argument on which this program must call Serve.
const Subcommand = "peer"

// The shell stays as process 1, to reap orphans. Slurm resolves names with AI_ADDRCONFIG, which needs a second address.
const setUp = `ip link set lo up && ip address add 127.0.0.2/8 dev lo && "$@"; exit $?`

// Run has a new instance of the peer, with its files under parent, do the work.
func (p Peer) Run(ctx context.Context, parent string, work Work) (outcome Outcome, err error) {
	self, err := os.Executable()
	if err != nil {
		return outcome, err
	}
	dir, err := os.MkdirTemp(parent, "borgbench-peer-")
	if err != nil {
		return outcome, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	absolute, absErr := filepath.Abs(dir)
	request, err := json.Marshal(trial{p, work, absolute})
	if err := errors.Join(absErr, err); err != nil {
		return outcome, err
	}
	var complaint strings.Builder
	command := exec.CommandContext(ctx, "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", setUp, "sh", self, Subcommand)
	command.Stdin, command.Stderr, command.SysProcAttr = bytes.NewReader(request), &complaint, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	reply, err := command.Output()
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		return outcome, fmt.Errorf("%s did not finish: %w\n%s%s", p.Name, err, &complaint, lastWords(dir))
	}
	return outcome, json.Unmarshal(reply, &outcome)
}

// Serve is the other end of Run.
func Serve(ctx context.Context, request io.Reader, reply io.Writer) error {
	if os.Getppid() != 1 {
		return errors.New("this is for borgbench's own use, inside the namespaces that it makes")
	}
	var t trial
	if err := json.NewDecoder(request).Decode(&t); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	outcome, err := t.run(ctx, newSandbox(t, fail))
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(reply).Encode(outcome)
}

func (t trial) run(ctx context.Context, box *sandbox) (outcome Outcome, err error) {
	var places placer
	var runs runner
	switch {
	case t.Name == Nomad && t.Place != nil:
		places, err = startNomadServers(ctx, box, t.Place)
	case t.Name == Kubernetes && t.Place != nil:
		places, err = startKubernetes(ctx, box, t.Place)
	case t.Name == Nomad:
		runs, err = startNomadAgent(ctx, box)
	case t.Name == Slurm && t.Place == nil:
		runs, err = startSlurm(ctx, box, t.Launch)
	default:
		err = fmt.Errorf("%s cannot be given this work", t.Name)
	}
	switch {
	case err != nil:
	case t.Place != nil:
		outcome, err = timePlacement(ctx, box, places, t.Work)
	case t.Latency > 0:
		outcome, err = timeStarts(ctx, box, runs, t.Latency)
	default:
		outcome, err = timeLaunch(ctx, runs, t.Launch)
	}
	if err == nil {
		outcome.Version, err = box.version(ctx)
	}
	return outcome, err
}
