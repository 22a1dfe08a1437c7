package schedulers

import (
	"context"
	"slices"

	"borgcell/state"
)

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

// Guest is a scheduler that has no copy of its own. It plans on a cell that somebody else changes, and so must take turns with them.
type Guest struct{ *Scheduler }

// Observe follows a commit that the cell has already.
func (g *Guest) Observe(changes *state.Changes) {
	// Other records of such a commit may refer to what has gone, and it is rare enough to start afresh.
	if slices.ContainsFunc(changes.Records, func(r *state.Record) bool {
		return r.Deleted && (r.GetMachine() != nil || r.GetVersion() != nil || r.GetJob() != nil)
	}) {
		g.Scheduler = New(g.policy, g.cell, g.random.Uint64())
		return
	}
	changed := map[uint64]struct{}{}
	for _, record := range changes.Records {
		g.observe(record, changed)
	}
	g.reconsider(changed)
}
