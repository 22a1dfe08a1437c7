package schedulers

import (
	"context"
	"math/rand/v2"
	"time"

	"borgcell/state"
)

// Committer offers a proposal, and returns its outcome once that is in the feed.
type Committer func(context.Context, state.Proposal) (state.Outcome, error)

// Lender gets the records of a running scheduler's copy of the cell. To list those of the view would hold up every commit.
type Lender chan chan<- []*state.Record

// Records returns the cell's records, no older than the view was when it was called.
func (l Lender) Records(ctx context.Context) ([]*state.Record, error) {
	records := make(chan []*state.Record, 1)
	select {
	case l <- records:
		return <-records, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Run schedules until ctx ends or a commit fails.
func Run(ctx context.Context, policy Policy, view *state.View, commit Committer) error {
	return Lender(nil).Run(ctx, policy, view, commit)
}

// Run is the package's Run, for a scheduler that lends its records between rounds.
func (l Lender) Run(ctx context.Context, policy Policy, view *state.View, commit Committer) error {
	own, seen := view.Copy()
	s := New(policy, own, rand.Uint64())
	review := time.NewTimer(0)
	defer review.Stop()
	catchUp := func() {
		for next := seen.Next(); next != nil; next = seen.Next() {
			s.Observe(next.Changes)
			seen = next
		}
	}
	lend := func(to chan<- []*state.Record) {
		catchUp()
		to <- own.Records()
	}
	for {
		select {
		case to := <-l:
			lend(to)
		default:
		}
		catchUp()
		if proposal := s.Plan(time.Now()); !proposal.Empty() {
			outcome, err := commit(ctx, proposal)
			if err != nil {
				return err
			}
			if outcome.Conflicts > 0 {
				s.Conflicted(proposal)
			}
			continue
		}
		review.Stop()
		if next := s.NextReview(); !next.IsZero() {
			review.Reset(time.Until(next))
		}
		select {
		case <-seen.Followed():
		case <-review.C:
		case to := <-l:
			lend(to)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
