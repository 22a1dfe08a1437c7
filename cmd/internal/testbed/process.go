//go:build linux

// Package testbed runs cells out of the real programs, on loopback, for benchmarks and end-to-end tests.
package testbed

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
)

var saysReady = regexp.MustCompile(`\bready\b`)

// Process is a daemon that has said that it is ready.
type Process struct {
	command *exec.Cmd
	exited  chan struct{}

	mu      sync.Mutex
	output  bytes.Buffer
	ready   chan struct{}
	isReady bool
}

// Launch starts a daemon that dies with this process, and waits until its output says "ready".
func Launch(ctx context.Context, command *exec.Cmd) (*Process, error) {
	p := &Process{command: command, exited: make(chan struct{}), ready: make(chan struct{})}
	command.Stdout, command.Stderr = p, p
	if command.SysProcAttr == nil {
		command.SysProcAttr = &syscall.SysProcAttr{}
	}
	command.SysProcAttr.Pdeathsig = syscall.SIGKILL
	if err := command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = command.Wait() // ExitCode has it.
		close(p.exited)
	}()
	select {
	case <-p.ready:
		return p, nil
	case <-p.exited:
	case <-ctx.Done():
		p.Kill()
	}
	return nil, fmt.Errorf("%s did not get ready (%v): %s", filepath.Base(command.Path), command.ProcessState, p.Output())
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output.Write(data)
	if !p.isReady && saysReady.Match(p.output.Bytes()) {
		p.isReady = true
		close(p.ready)
	}
	return len(data), nil
}

// Output returns all that the daemon has written.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.command.Process.Pid }

// Signal does nothing to a daemon that has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.command.Process.Signal(signal) }

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// ExitCode waits for the daemon to exit.
func (p *Process) ExitCode() int {
	<-p.exited
	return p.command.ProcessState.ExitCode()
}
