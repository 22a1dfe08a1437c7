// Package simulation runs the real state machine, control and schedulers on a private cell, with no store and no borglets.
package simulation

import (
	"context"
	"errors"
	"time"

	"borgcell/cell"
	"borgcell/schedulers"
	"borgcell/state"
)

// Planner is a scheduler, real or a baseline. It observes a commit when the world's cell has it already.
type Planner interface {
	Observe(*state.Changes)
	Plan(now time.Time) state.Proposal
	NextReview() time.Time
}

// Policy makes the planners of a cell, which they may use but must leave as it was.
type Policy func(c *state.Cell, seed uint64) []Planner

// Real is the policy of a real cell.
func Real(c *state.Cell, seed uint64) []Planner {
	return []Planner{&schedulers.Guest{Scheduler: schedulers.New(schedulers.Service, c, seed)}, &schedulers.Guest{Scheduler: schedulers.New(schedulers.Batch, c, seed)}}
}

// World is a committer and its planners, which take turns.
type World struct {
	Cell     *state.Cell
	Now      time.Time
	Planners []Planner
	// Watch, if set, is shown each commit.
	Watch func(*state.Changes)

	// orders holds the placements that their machines have yet to act on. It is kept only once Settle has been called.
	orders  []*cell.Placement
	obeying bool
	// stirred is set when a job or a task changes.
	stirred bool
}

// New takes over a cell. The same seed gives the same outcome.
func New(c *state.Cell, now time.Time, policy Policy, seed uint64) *World {
	return &World{Cell: c, Now: now, Planners: policy(c, seed)}
}

// Do runs and commits a command for a user, or for the cell itself if actor is empty.
func (w *World) Do(actor string, command func(*state.Tx) error) error {
	tx := w.Cell.Begin(w.Now)
	err := tx.Run(actor, command)
	changes := tx.Commit()
	for _, p := range w.Planners {
		p.Observe(changes)
	}
	if w.obeying {
		w.takeOrders(changes)
	}
	if w.Watch != nil {
		w.Watch(changes)
	}
	return err
}

// Must is Do for the cell's own commands, which cannot fail.
func (w *World) Must(command func(*state.Tx)) {
	_ = w.Do("", func(tx *state.Tx) error {
		command(tx)
		return nil
	})
}

// maxRefusals is how many proposals in a row may be refused whole.
const maxRefusals = 100

// Schedule goes on until no planner has anything to claim. Victims stop at once.
func (w *World) Schedule(ctx context.Context) error {
	for turn, idle, refusals := 0, 0, 0; idle < len(w.Planners); {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		planner := w.Planners[turn]
		proposal := planner.Plan(w.Now)
		if proposal.Empty() {
			turn, idle = (turn+1)%len(w.Planners), idle+1
			continue
		}
		var outcome state.Outcome
		w.Must(func(tx *state.Tx) {
			if outcome, idle, refusals = accept(tx, proposal), 0, refusals+1; tx.Size() > 0 {
				refusals = 0
			}
		})
		if refusals == maxRefusals {
			return errors.New("the cell keeps refusing claims that nothing competes with, which is a bug in the scheduler")
		}
		if scheduler, is := planner.(*schedulers.Guest); is && outcome.Conflicts > 0 {
			scheduler.Conflicted(proposal)
		}
	}
	return nil
}

func accept(tx *state.Tx, proposal state.Proposal) state.Outcome {
	outcome := tx.Accept(proposal)
	for _, claim := range proposal.Claims {
		for _, id := range claim.Victims {
			if tx.Machine(claim.Machine).Placements[id].Stopping() {
				ReportStopped(tx, claim.Machine, id)
			}
		}
	}
	return outcome
}
