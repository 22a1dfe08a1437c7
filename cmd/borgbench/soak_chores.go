//go:build linux

package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/borgbench/internal/workload"
)

// realPool holds the real machines, so that simulated ones get none of their work.
const realPool = "real"

//go:embed soak.borg
var soakJobs []byte

// choreTimeout outlasts any fault.
const choreTimeout = 3 * time.Minute

// A chore is done over and over, with a rest of so many beats between.
type chore struct {
	name  string
	beats time.Duration
	do    func(ctx context.Context, s *soak, round int) error
}

var chores = []chore{
	{"simulated batch jobs of 100 tasks", 1, func(ctx context.Context, s *soak, round int) error {
		return submit(ctx, s.bed.Client, specOf(workload.Small(fmt.Sprint("stream-", round), 100)))
	}},
	{"real batch jobs of 10 tasks", 3, func(ctx context.Context, s *soak, round int) error {
		spec := specOf(workload.Small(fmt.Sprint("real-", round), 10))
		spec.Argv, spec.Pool, spec.Opportunistic = []string{"sh", "-c", "seq 100; sleep 1"}, realPool, round%4 == 0
		return submit(ctx, s.bed.Client, spec)
	}},
	{"rollouts", 20, func(ctx context.Context, s *soak, round int) error { return s.up(ctx, "services", round) }},
	{"pipelines", 30, func(ctx context.Context, s *soak, round int) error { return s.up(ctx, "pipeline", round) }},
	{"preemptors", 40, func(ctx context.Context, s *soak, round int) error { return s.up(ctx, "urgent", round) }},
	{"scalings", 10, func(ctx context.Context, s *soak, round int) error {
		return borgcfg(ctx, s.bed, "scale", "wide", strconv.Itoa(100+round%2*100))
	}},
	{"drains", 150, func(ctx context.Context, s *soak, _ int) error {
		return errors.Join(borgcfg(ctx, s.bed, "drain", "shaky", "--deadline", "20s"), borgcfg(ctx, s.bed, "undrain", "shaky"))
	}},
	{"commands run", 10, func(ctx context.Context, s *soak, _ int) error {
		return errors.Join(borgcfg(ctx, s.bed, "run", "--pool", realPool, "--", "true"), borgcfg(ctx, s.bed, "exec", "talker/0", "--", "true"))
	}},
	{"logs followed and cut off", 5, func(ctx context.Context, s *soak, _ int) error {
		brief, cancel := context.WithTimeout(ctx, 3*s.beat)
		defer cancel()
		if err := borgcfg(brief, s.bed, "logs", "-f", "talker"); brief.Err() == nil {
			return err
		}
		return nil
	}},
	{"questions", 5, func(ctx context.Context, s *soak, round int) error {
		return borgcfg(ctx, s.bed, strings.Fields(soakQuestions[round%len(soakQuestions)])...)
	}},
}

var soakQuestions = []string{"status", "status site", "top", "why stuck", "get machines", "get events", "get tasks wide", "usage", "get tasks --group-by state"}

// repeat counts a failure and goes on, since a fault may rightly cause one.
func (s *soak) repeat(ctx context.Context, c chore) {
	for round := 1; sleep(ctx, c.beats*s.beat) == nil; round++ {
		bounded, cancel := context.WithTimeout(ctx, choreTimeout)
		err := c.do(bounded, s, round)
		switch cancel(); {
		case err == nil:
			s.count(c.name)
		case ctx.Err() == nil:
			s.count(c.name + " that failed")
			fmt.Fprintf(os.Stderr, "One of the %s failed: %v\n", c.name, err)
		}
	}
}

// up submits one part of the job file, changed for this round.
func (s *soak) up(ctx context.Context, part string, round int) error {
	if err := os.WriteFile(filepath.Join(s.bed.Dir, part+".borg"), soakJobs, 0o644); err != nil {
		return err
	}
	return borgcfg(ctx, s.bed, "up", part+".borg", "--yes", "--replace", "--var", "PART="+part, "--var", fmt.Sprint("ROUND=", round))
}

func (s *soak) standUp(ctx context.Context) error {
	if err := borgcfg(ctx, s.bed, "secret", "set", "key", "--file", s.bed.AdminFile()); err != nil {
		return err
	}
	filler := specOf(workload.Job{Name: "filler", Tasks: 2, Millis: 2000, MiB: 32, Argv: []string{"sleep", "1000000"}})
	filler.Pool, filler.MaxPerMachine = realPool, 1
	return errors.Join(s.up(ctx, "standing", 0), s.up(ctx, "services", 0), submitAll(ctx, s.bed.Client, []*cell.JobSpec{stuckService(), filler}, 1))
}

// checkRecovered fails unless the cell, left in peace, does each kind of work.
func (s *soak) checkRecovered(ctx context.Context) error {
	return errors.Join(borgcfg(ctx, s.bed, "undrain", "shaky"), s.up(ctx, "services", -1), s.up(ctx, "pipeline", -1))
}

// endJobs submits empty services, and takes them down.
func (s *soak) endJobs(ctx context.Context, count int) error {
	for specs := range slices.Chunk(specsOf(services("ended", 0).Copies(count)), 500) {
		var names []string
		for _, spec := range specs {
			names = append(names, spec.Name)
		}
		_, err := s.bed.Client.Submit(ctx, &api.SubmitRequest{File: &api.JobFile{Jobs: specs}})
		if err == nil {
			_, err = s.bed.Client.Stop(ctx, &api.StopRequest{Jobs: names})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
