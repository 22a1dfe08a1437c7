// Package whatif says what a change would do to a cell, by making it in a simulation.
package whatif

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"borgcell/borgmaster/simulation"
	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/constraints"
	"borgcell/state"
)

// Question is a request whose files are valid and have their defaults.
type Question struct {
	*api.WhatIfRequest
	// User submits the files.
	User string
	Now  time.Time
	Seed uint64
}

const maxFiles, maxLosses = 64, 64

// Check refuses a request that no cell could answer.
func Check(request *api.WhatIfRequest) error {
	switch {
	case len(request.Submit)+len(request.Drain)+len(request.Lose) == 0:
		return status.Error(codes.InvalidArgument, "name a job file, or machines to drain or to lose")
	case len(request.Submit) > maxFiles || len(request.Lose) > maxLosses:
		return status.Errorf(codes.InvalidArgument, "a what-if takes up to %d files, and %d expressions for machines to lose", maxFiles, maxLosses)
	}
	for _, text := range request.Lose {
		if err := constraints.Check(text); err != nil {
			return status.Errorf(codes.InvalidArgument, "the machines to lose, `%.200s`: %v", text, err)
		}
	}
	return nil
}

// trial is one question on its way to an answer.
type trial struct {
	*simulation.World
	question Question
	reply    *api.WhatIfReply
	// submitted has the files' jobs in order.
	submitted []*submission
	moves     *moves
	explained int
}

// submission is a job of a file.
type submission struct {
	name string
	// runs names the job that has its tasks: itself, or a run of a cron job. It is empty for a cron job that was given none.
	runs          string
	pendingBefore uint32
	// rolls is set if the file begins a rollout.
	rolls bool
}

// Answer uses up a cell. A deadline of ctx makes the reply incomplete, and is no error.
func Answer(ctx context.Context, c *state.Cell, question Question) (*api.WhatIfReply, error) {
	if c.Paused() {
		return nil, status.Error(codes.FailedPrecondition, "the cell was just restored, and cannot tell what would happen until its machines have reported")
	}
	t := &trial{question: question, reply: &api.WhatIfReply{}}
	if err := t.findMachines(c); err != nil {
		return nil, err
	}
	t.noteStart(c)
	t.World = simulation.New(c, question.Now, simulation.Real, question.Seed)

	// What would happen anyway comes first, so that none of it is blamed on the change. It may take half of the time.
	before, cancel := ctx, func() {}
	if deadline, bounded := ctx.Deadline(); bounded {
		before, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	defer cancel()
	if err := t.settle(before); err != nil {
		return nil, err
	}
	for job := range c.Jobs() {
		t.reply.PendingBefore += job.Pending()
	}

	t.moves = newMoves(c)
	t.Watch = t.moves.watch
	for _, step := range []func(context.Context) error{t.submit, t.remove, t.settle, t.promoteCanaries, t.passDeadline} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	t.reportDisplaced()
	for _, s := range t.submitted {
		t.reply.Jobs = append(t.reply.Jobs, t.forecast(ctx, s))
	}
	return t.reply, nil
}

func (t *trial) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(t.reply.Notes, note) {
		t.reply.Notes = append(t.reply.Notes, note)
	}
}

func (t *trial) settle(ctx context.Context) error {
	err := t.Settle(ctx)
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, simulation.ErrRestless) {
		t.reply.Incomplete = true
		t.note("The simulation was cut short before the cell had settled, so tasks shown as pending might yet be placed, and more evicted.")
		return nil
	}
	return err
}

// findMachines takes a machine that is both drained and lost for lost.
func (t *trial) findMachines(c *state.Cell) error {
	for _, text := range t.question.Lose {
		set, matched := constraints.NewSet(text), false
		for m := range c.Machines() {
			if set.Verdict(m.Slot, m.Machine) == constraints.Matches {
				t.reply.Lost, matched = append(t.reply.Lost, m.Name), true
			}
		}
		if !matched {
			return status.Errorf(codes.NotFound, "no machine matches `%s`", text)
		}
	}
	t.reply.Lost = slices.Compact(slices.Sorted(slices.Values(t.reply.Lost)))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(t.question.Drain))) {
		if _, err := c.FindMachine(name); err != nil {
			return err
		}
		if _, lost := slices.BinarySearch(t.reply.Lost, name); !lost {
			t.reply.Drained = append(t.reply.Drained, name)
		}
	}
	return nil
}

// machines leaves out any that is ephemeral, and has been forgotten since it was named.
func (t *trial) machines(names []string) (machines []*state.Machine) {
	for _, name := range names {
		if m := t.Cell.Machine(name); m != nil {
			machines = append(machines, m)
		}
	}
	return machines
}

func (t *trial) submit(context.Context) error {
	for _, request := range t.question.Submit {
		first := len(t.submitted)
		for _, spec := range request.File.Jobs {
			s := &submission{name: spec.JobName(), runs: spec.JobName()}
			if job := t.Cell.JobNamed(s.name); job != nil {
				s.pendingBefore = job.Pending()
			}
			t.submitted = append(t.submitted, s)
		}
		var changes []*api.JobChange
		err := t.Do(t.question.User, func(tx *state.Tx) (err error) {
			changes, err = tx.Submit(&api.SubmitRequest{File: request.File, Source: request.Source, Prune: request.Prune, AllowDisruption: true, Replace: true})
			for _, change := range changes {
				if change.Action != api.JobChange_UNCHANGED && change.Action != api.JobChange_ORPHAN {
					t.moves.excuse(tx.JobNamed(change.Name))
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		for i, s := range t.submitted[first:] {
			job, changed := t.Cell.JobNamed(s.name), changes[i].Action != api.JobChange_UNCHANGED
			if s.rolls = changed && job.Rollout.GetState() == cell.Rollout_ROLLING; job.IsCron() {
				s.runs = t.runOnce(job, changed)
			}
		}
	}
	// Of a job that several files define, the last counts.
	seen := map[string]bool{}
	slices.Reverse(t.submitted)
	t.submitted = slices.DeleteFunc(t.submitted, func(s *submission) (again bool) {
		again, seen[s.name] = seen[s.name], true
		return again
	})
	slices.Reverse(t.submitted)
	return nil
}

// runOnce returns the name of a new run of a cron job, or nothing.
func (t *trial) runOnce(job *state.Job, changed bool) (run string) {
	if !changed {
		return ""
	}
	if err := t.Do(t.question.User, func(tx *state.Tx) (err error) {
		run, err = tx.Trigger(job.Name, t.Now)
		return err
	}); err != nil {
		t.note("No run of %s could start now: %s.", job.Name, status.Convert(err).Message())
		return ""
	}
	t.note("A cron job is simulated as one run that starts now.")
	return run
}

func (t *trial) remove(context.Context) error {
	lost, drained := t.machines(t.reply.Lost), t.machines(t.reply.Drained)
	t.noteLoss(len(lost))
	t.Lose(lost)
	t.moves.clear(lost, causeLost)
	t.moves.clear(drained, causeDrained)
	return t.drain(drained, nil)
}

func (t *trial) drain(machines []*state.Machine, deadline *durationpb.Duration) error {
	return t.Do(t.question.User, func(tx *state.Tx) (err error) {
		for _, m := range machines {
			err = errors.Join(err, tx.Drain(m.Name, deadline))
		}
		return err
	})
}

func (t *trial) promoteCanaries(ctx context.Context) error {
	promoted := false
	t.Must(func(tx *state.Tx) {
		for _, s := range t.submitted {
			if job := tx.JobNamed(s.name); s.rolls && job.Rollout.GetState() == cell.Rollout_CANARY {
				tx.Promote(job)
				promoted = true
			}
		}
	})
	if !promoted {
		return nil
	}
	t.note("Canaries are taken to be promoted.")
	return t.settle(ctx)
}

// passDeadline ends the drains that wait for batch tasks, or for tasks that have nowhere to go.
func (t *trial) passDeadline(ctx context.Context) error {
	waiting := slices.DeleteFunc(t.machines(t.reply.Drained), func(m *state.Machine) bool { return m.Unreachable || m.Tasks() == 0 })
	if len(waiting) == 0 || t.reply.Incomplete {
		return nil
	}
	t.moves.force(waiting)
	if err := t.drain(waiting, &durationpb.Duration{}); err != nil {
		return err
	}
	return t.settle(ctx)
}
