//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

// causeFaults strikes one daemon at a time until done, and leaves all of them running.
func (s *soak) causeFaults(ctx context.Context, done <-chan struct{}) error {
	lasts := func() time.Duration { return (2 + rand.N[time.Duration](10)) * s.beat }
	suspend := func(d *daemon) error {
		d.Signal(syscall.SIGSTOP)
		defer d.Signal(syscall.SIGCONT)
		return sleep(ctx, lasts())
	}
	restart := func(d *daemon, program string, signal syscall.Signal) (err error) {
		d.Signal(signal)
		d.ExitCode(ctx)
		if err = sleep(ctx, lasts()); err == nil {
			d.Process, err = s.bed.Start(ctx, program, "serve", "--dir", d.dir)
		}
		return err
	}
	// The steady master is paused rarely, so that it leads for most of the run.
	faults := []struct {
		name  string
		cause func() error
	}{
		{"masters killed", func() error { return restart(s.masters[1], "borgmaster", syscall.SIGKILL) }},
		{"borglets killed", func() error { return restart(s.borglets[1], "borglet", syscall.SIGKILL) }},
		{"masters paused", func() error { return suspend(s.masters[rand.N(len(s.masters))]) }},
		{"masters terminated", func() error { return restart(s.masters[2], "borgmaster", syscall.SIGTERM) }},
		{"borglets paused", func() error { return suspend(s.borglets[rand.N(len(s.borglets))]) }},
	}
	for round := 0; ; round++ {
		select {
		case <-done:
			return nil
		case <-time.After(3 * lasts()):
		}
		fault := faults[round%len(faults)]
		if err := errors.Join(s.checkAlive(), fault.cause()); err != nil {
			return fmt.Errorf("among the %s: %w", fault.name, err)
		}
		s.count(fault.name)
	}
}

func (s *soak) checkAlive() error {
	for _, d := range slices.Concat(s.masters, s.borglets) {
		if d.Exited() {
			return fmt.Errorf("%s has exited by itself", d)
		}
	}
	return nil
}
