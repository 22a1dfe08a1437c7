//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A load is requests at a fixed rate, sent whether or not earlier ones have been answered.
type load struct {
	client   *http.Client
	interval time.Duration
}

func newLoad(perSecond float64) load {
	return load{&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}, time.Duration(float64(time.Second) / perSecond)}
}

// send returns how long after it was due each request was sent, and was answered.
func (l load) send(ctx context.Context, url string, duration time.Duration) (sent, answered []time.Duration, err error) {
	count := int(duration/l.interval) + 1
	sent, answered = make([]time.Duration, count), make([]time.Duration, count)
	requests, failed := errgroup.WithContext(ctx)
	start := time.Now()
	for i := 0; i < count && failed.Err() == nil; i++ {
		due := start.Add(time.Duration(i) * l.interval)
		sleepUntil(due)
		requests.Go(func() error {
			sent[i] = time.Since(due)
			err := l.get(failed, url)
			answered[i] = time.Since(due)
			return err
		})
	}
	if err = requests.Wait(); err == nil {
		err = ctx.Err()
	}
	return sent, answered, err
}

func (l load) get(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	reply, err := l.client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err = io.Copy(io.Discard, reply.Body); err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s", url, reply.Status)
	}
	return err
}

// sleepUntil asks the kernel, because Go's timers can be a millisecond late.
func sleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(left))), nil) // If a signal ends it early, the loop goes on.
	}
}

// An urgency is how the kernel schedules the threads that send a load.
type urgency struct {
	name string
	attr unix.SchedAttr
}

// greatestUrgency returns the nearest that this process can get to a client on another machine, which no work here delays.
func greatestUrgency() (urgency, error) {
	var err error
	for _, u := range []urgency{
		{"real-time priority", unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1}},
		{"nice -20", unix.SchedAttr{Nice: -20}}, // A cgroup may have no real-time budget.
	} {
		if err = u.during(func() error { return nil }); err == nil {
			return u, nil
		}
	}
	return urgency{}, fmt.Errorf("cannot put the load ahead of other work: %w", err)
}

// during is brief because any process that is started meanwhile inherits the urgency.
func (u urgency) during(do func() error) error {
	before, err := unix.SchedGetAttr(0, 0)
	if err != nil {
		return err
	}
	if err = scheduleThreads(u.attr); err == nil {
		err = do()
	}
	return errors.Join(err, scheduleThreads(*before))
}

// scheduleThreads repeats until it finds no new thread, since one takes after the thread that made it.
func scheduleThreads(attr unix.SchedAttr) error {
	done := map[int]bool{}
	for known := -1; known < len(done); {
		known = len(done)
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name()) // The kernel wrote it.
			if err := unix.SchedSetAttr(id, &attr, 0); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
			done[id] = true
		}
	}
	return nil
}

// percentileMillis goes by nearest rank.
func percentileMillis(durations []time.Duration, percent float64) float64 {
	rank := int(math.Ceil(percent * float64(len(durations)) / 100))
	return round(slices.Sorted(slices.Values(durations))[rank-1].Seconds()*1000, 3)
}
