package simulation

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"borgcell/borgmaster/control"
	"borgcell/cell"
	"borgcell/state"
)

const (
	// calm outlasts every wait after which control or a scheduler tries something else, such as a repack or taking back a minimum.
	calm = 30 * time.Second
	// maxTicks ends a simulation that would never settle.
	maxTicks = 100_000
	// commitSize bounds a commit's memory, and how long an ended context goes unnoticed.
	commitSize = 4096
)

// ErrRestless is returned for a cell that keeps changing.
var ErrRestless = errors.New("the cell does not come to rest")

// Settle runs control, the planners and the machines, and moves the clock, until nothing has happened for a while.
// Cron jobs do not fire, and machines that are unreachable are lost.
func (w *World) Settle(ctx context.Context) error {
	if !w.obeying {
		w.beginObeying()
	}
	var quiet time.Duration
	for range maxTicks {
		w.stirred = false
		if err := w.tick(ctx); err != nil {
			return err
		}
		patience := w.patience()
		if w.stirred {
			quiet = 0
		} else if quiet >= patience {
			return nil
		}
		step := min(max(quiet, time.Second), patience/6)
		w.Now, quiet = w.Now.Add(step), quiet+step
	}
	return ErrRestless
}

func (w *World) tick(ctx context.Context) error {
	if err := w.giveUpLost(ctx); err != nil {
		return err
	}
	w.Must(control.StepWithoutCron)
	for {
		if err := w.Schedule(ctx); err != nil || len(w.orders) == 0 {
			return err
		}
		for len(w.orders) > 0 && ctx.Err() == nil {
			w.Must(w.obey)
		}
	}
}

// giveUpLost does at once what control would spread out.
func (w *World) giveUpLost(ctx context.Context) error {
	due := slices.DeleteFunc(w.Cell.Silences(), func(s *state.Silence) bool { return s.ReviewMs > w.Now.UnixMilli() })
	for len(due) > 0 && ctx.Err() == nil {
		w.Must(func(tx *state.Tx) {
			for ; len(due) > 0 && tx.Size() < commitSize; due = due[1:] {
				tx.GiveUp(due[0])
			}
		})
	}
	return context.Cause(ctx)
}

// patience gives the new tasks of rollouts the time to count as healthy, and tasks that are astray the time to be moved.
func (w *World) patience() time.Duration {
	var longest time.Duration
	if len(w.Cell.Astray()) > 0 {
		longest = control.LeastStay
	}
	for _, job := range w.Cell.Rolling() {
		if job.Rollout.GetState() == cell.Rollout_ROLLING {
			longest = max(longest, job.Spec.Update.GetHealthyFor().AsDuration())
		}
	}
	return calm + longest
}

func sortByID(placements []*cell.Placement) {
	slices.SortFunc(placements, func(a, b *cell.Placement) int { return cmp.Compare(a.Id, b.Id) })
}
