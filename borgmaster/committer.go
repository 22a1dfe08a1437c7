package borgmaster

import (
	"context"
	"fmt"
	"time"

	"borgcell/borgmaster/control"
	"borgcell/borgmaster/monitor"
	"borgcell/cell/api"
	"borgcell/schedulers"
	"borgcell/state"
	"borgcell/state/store"
)

const (
	// batchRecords ends a batch, which bounds how long a command waits behind others.
	batchRecords    = 1024
	controlInterval = 100 * time.Millisecond
)

// committer is the one writer. It runs every waiting command against its own
// copy of the cell, and makes them all durable with one etcd transaction.
type committer struct {
	// cell runs ahead of view by the batch in flight.
	cell    *state.Cell
	view    *state.View
	writer  *store.Writer
	metrics *metrics
	waits   *monitor.Waits
	// Unbuffered, so that a command is either taken and answered, or never taken.
	commands chan *command
	stopped  chan struct{}
}

// newCommitter takes over publishing to a view that stands at the writer's head.
func newCommitter(view *state.View, writer *store.Writer, metrics *metrics) *committer {
	own, _ := view.Copy()
	return &committer{
		cell: own, view: view, writer: writer, metrics: metrics, waits: monitor.NewWaits(own, time.Now(), metrics.pendingSeconds),
		commands: make(chan *command), stopped: make(chan struct{}),
	}
}

type command struct {
	actor string
	run   func(*state.Tx) error
	err   error
	done  chan struct{}
}

// do runs a command for a user, or for the cell itself if actor is empty. It
// returns once the outcome, even a refusal, is durable and in the view.
func (c *committer) do(ctx context.Context, actor string, run func(*state.Tx) error) error {
	command := &command{actor: actor, run: run, done: make(chan struct{})}
	select {
	case c.commands <- command:
		<-command.done
		return command.err
	case <-c.stopped:
		return errNotLeading
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *committer) claimsOf(policy schedulers.Policy) schedulers.Committer {
	c.metrics.countClaims(policy.Kind.Word(), state.Outcome{}) // So that its series exist from the start.
	return func(ctx context.Context, proposal state.Proposal) (outcome state.Outcome, err error) {
		err = c.do(ctx, "", func(tx *state.Tx) error {
			outcome = tx.Accept(proposal)
			return nil
		})
		if err == nil {
			c.metrics.countClaims(policy.Kind.Word(), outcome)
		}
		return outcome, err
	}
}

func (c *committer) run(ctx context.Context) error {
	defer close(c.stopped)
	ticker := time.NewTicker(controlInterval)
	defer ticker.Stop()
	for {
		var tx *state.Tx
		var batch []*command
		select {
		case first := <-c.commands:
			tx = c.cell.Begin(time.Now())
			batch = c.gather(tx, first)
		case <-ticker.C:
			tx = c.cell.Begin(time.Now())
			control.Step(tx)
		case <-ctx.Done():
			return ctx.Err()
		}
		err := c.commit(ctx, tx.Commit(), len(batch) > 0)
		for _, command := range batch {
			if err != nil {
				command.err = errNotLeading
			}
			close(command.done)
		}
		if err != nil {
			return fmt.Errorf("committing: %w", err)
		}
	}
}

func (c *committer) gather(tx *state.Tx, next *command) []*command {
	var batch []*command
	for {
		next.err = tx.Run(next.actor, next.run)
		if batch = append(batch, next); tx.Size()+len(batch) >= batchRecords {
			return batch
		}
		select {
		case next = <-c.commands:
		default:
			return batch
		}
	}
}

func (c *committer) commit(ctx context.Context, changes *state.Changes, awaited bool) error {
	if !changes.Soft() {
		start := time.Now()
		if err := c.writer.Commit(ctx, changes); err != nil {
			return err
		}
		c.metrics.commitSeconds.Observe(time.Since(start).Seconds())
		c.metrics.commitRecords.Observe(float64(len(changes.Records)))
	} else if awaited { // An answer that writes nothing must still not come from a deposed master.
		if err := c.writer.Confirm(ctx); err != nil {
			return err
		}
	}
	if !changes.Empty() {
		c.view.Publish(changes, position(c.cell.Meta(), c.writer.Head()))
		c.waits.Follow(c.cell, changes, time.Now())
		c.metrics.countEvents(changes.Events)
	}
	return nil
}

func position(meta *state.Meta, head store.Head) *api.Position {
	return &api.Position{Incarnation: meta.GetIncarnation(), Epoch: head.Epoch, Sequence: head.Sequence}
}
