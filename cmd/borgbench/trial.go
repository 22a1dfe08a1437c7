//go:build linux

package main

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/procfs"
)

// warmUp is unmeasured load before each window, in which hogs get going and connections open.
const warmUp = 300 * time.Millisecond

// A trial gathers one service's windows.
type trial struct {
	*neighbours
	load          load
	urgency       urgency
	window        time.Duration
	alone, beside samples
}

func (t *trial) round(ctx context.Context, besideFirst bool) error {
	steps := []func() error{
		func() error { return t.sample(ctx, &t.alone) },
		t.startHogs,
		func() error { return t.sample(ctx, &t.beside) },
		t.stopHogs,
	}
	if besideFirst {
		steps = append(steps[1:], steps[0])
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) sample(ctx context.Context, into *samples) error {
	return t.urgency.during(func() error {
		if _, _, err := t.load.send(ctx, t.url, warmUp); err != nil {
			return err
		}
		before, beforeErr := readClocks(t.servicePID)
		sent, answered, err := t.load.send(ctx, t.url, t.window)
		after, afterErr := readClocks(t.servicePID)
		into.sent, into.answered = append(into.sent, sent...), append(into.answered, answered...)
		into.idle += after.idle - before.idle
		into.service += after.service - before.service
		into.elapsed += after.at.Sub(before.at).Seconds()
		return errors.Join(beforeErr, err, afterErr)
	})
}

func (t *trial) compare(how string) comparison {
	alone, beside := t.alone.figures(), t.beside.figures()
	return comparison{how, alone, beside, round(beside.P50Millis/alone.P50Millis, 3), round(beside.P99Millis/alone.P99Millis, 3)}
}

// samples pools the windows of one kind. Its sums are in seconds.
type samples struct {
	sent, answered         []time.Duration
	idle, service, elapsed float64
}

func (s *samples) figures() figures {
	return figures{
		Requests:    len(s.answered),
		MachineBusy: round(1-s.idle/s.elapsed, 3), ServiceCores: round(s.service/s.elapsed, 3),
		P50Millis: percentileMillis(s.answered, 50), P99Millis: percentileMillis(s.answered, 99), SentLateP99Millis: percentileMillis(s.sent, 99),
	}
}

// clocks are the seconds that the average core has idled, and that the service has computed.
type clocks struct {
	at            time.Time
	idle, service float64
}

func readClocks(servicePID int) (clocks, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return clocks{}, err
	}
	process, err := proc.Proc(servicePID)
	if err != nil {
		return clocks{}, err
	}
	machine, machineErr := proc.Stat()
	service, serviceErr := process.Stat()
	idle := (machine.CPUTotal.Idle + machine.CPUTotal.Iowait) / float64(len(machine.CPU))
	return clocks{time.Now(), idle, service.CPUTime()}, errors.Join(machineErr, serviceErr)
}
