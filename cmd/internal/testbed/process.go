//go:build linux

// Package testbed runs cells out of the real programs, on loopback, for benchmarks and end-to-end tests.
package testbed

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
)

var saysReady = regexp.MustCompile(`\bready\b`)

// Process is a program that runs in the background.
type Process struct {
	command *exec.Cmd
	exited  chan struct{}

	mu      sync.Mutex
	output  bytes.Buffer
	ready   chan struct{}
	isReady bool
}

// Spawn starts a program that dies with this process. If the command has a Stdout, that gets a copy of both outputs.
func Spawn(command *exec.Cmd) (*Process, error) {
	p := &Process{command: command, exited: make(chan struct{}), ready: make(chan struct{})}
	var output io.Writer = p
	if command.Stdout != nil {
		output = io.MultiWriter(command.Stdout, p)
	}
	command.Stdout, command.Stderr = output, output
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
	return p, nil
}

// AwaitReady waits until a daemon's output says "ready", and kills it if ctx ends first.
func (p *Process) AwaitReady(ctx context.Context) error {
	select {
	case <-p.ready:
		return nil
	case <-p.exited:
	case <-ctx.Done():
		p.Kill()
	}
	return fmt.Errorf("%s did not get ready (%v): %s", p, p.command.ProcessState, p.Output())
}

// String returns the program's name and its process id.
func (p *Process) String() string {
	return fmt.Sprintf("%s[%d]", filepath.Base(p.command.Path), p.Pid())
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

// Output returns all that the program has written.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Pid returns the process id.
func (p *Process) Pid() int { return p.command.Process.Pid }

// Signal does nothing to a program that has exited.
func (p *Process) Signal(signal syscall.Signal) { _ = p.command.Process.Signal(signal) }

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Exited reports whether the program has.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// ExitCode waits for the program to exit, and kills it if ctx ends first. The code of a killed one is -1.
func (p *Process) ExitCode(ctx context.Context) int {
	select {
	case <-p.exited:
	case <-ctx.Done():
		p.Kill()
	}
	return p.command.ProcessState.ExitCode()
}
