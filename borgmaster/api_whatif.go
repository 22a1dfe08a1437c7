package borgmaster

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/borgmaster/whatif"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
)

const (
	// whatIfTime is for copying the cell and simulating it. It bounds the memory that a simulation can come to use, too.
	whatIfTime = 5 * time.Second
	// whatIfPatience is how long one waits for its turn.
	whatIfPatience = 15 * time.Second
)

// whatIfs runs one simulation at a time, since each has a copy of the cell and takes a core.
type whatIfs struct {
	// lender is the batch scheduler, which can best afford the pause.
	lender     schedulers.Lender
	simulating chan struct{}
}

func newWhatIfs() whatIfs {
	return whatIfs{lender: make(schedulers.Lender), simulating: make(chan struct{}, 1)}
}

func (userAPI) WhatIf(ctx context.Context, request *api.WhatIfRequest) (*api.WhatIfReply, error) {
	c := callOf(ctx)
	if err := whatif.Check(request); err != nil {
		return nil, err
	}
	if err := c.prepareForWhatIf(ctx, request.Submit); err != nil {
		return nil, err
	}
	select {
	case c.term.simulating <- struct{}{}:
		defer func() { <-c.term.simulating }()
	case <-time.After(whatIfPatience):
		return nil, status.Error(codes.Aborted, "the master is busy with other what-ifs: try again, or use `fauxmaster whatif` on a backup")
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := c.barrier(ctx); err != nil {
		return nil, err
	}
	records, err := c.term.lender.Records(ctx)
	if err != nil {
		return nil, err
	}
	return c.simulate(ctx, records, whatif.Question{WhatIfRequest: request, User: c.who.Name, Now: time.Now(), Seed: rand.Uint64()})
}

// prepareForWhatIf holds the files to the rules of Submit, and before any registry or copy is spent on them.
func (c call) prepareForWhatIf(ctx context.Context, files []*api.SubmitRequest) error {
	c.needs = ownersOnly
	for _, file := range files {
		if err := c.prepare(file); err != nil {
			return err
		}
		for _, spec := range file.File.Jobs {
			if err := c.mayActFor(spec.Owner); err != nil {
				return err
			}
		}
		if err := c.pinImages(ctx, file.File.Jobs); err != nil {
			return err
		}
	}
	return nil
}

func (c call) simulate(ctx context.Context, records []*state.Record, question whatif.Question) (reply *api.WhatIfReply, err error) {
	defer c.survive("the simulation", &err) // Its copy is private.
	ctx, cancel := context.WithTimeout(ctx, whatIfTime)
	defer cancel()
	return whatif.Answer(ctx, state.FromRecords(records), question)
}
