package outside

import (
	"context"
	"time"

	"borgcell/schedulers/protocol"
	"borgcell/state"
)

const (
	// reviewInterval is for what time alone changes, such as the right to take back a minimum.
	reviewInterval = time.Second
	// readAhead is how many updates are received while a round is planned.
	readAhead = 64
)

// Schedule keeps a copy of the cell, and calls plan whenever that has changed and the scheduler has tasks
// to place. It returns when ctx ends, or the cell refuses the scheduler's credentials.
func (c *Client) Schedule(ctx context.Context, plan func(*Round)) error {
	return c.persist(ctx, func(answered func()) error {
		ctx, end := context.WithCancelCause(ctx)
		defer end(nil)
		feed, err := c.Scheduling.Follow(ctx, &protocol.FollowRequest{Scheduler: c.Name})
		if err != nil {
			return err
		}
		m := &mirror{cell: state.New(), updates: make(chan *protocol.Update, readAhead)}
		go func() { end(m.receive(ctx, feed)) }()
		if m.catchUp(ctx, 1, 0) {
			answered()
			end(c.scheduleOn(ctx, m, plan))
		}
		return context.Cause(ctx)
	})
}

// scheduleOn returns nil when ctx ends.
func (c *Client) scheduleOn(ctx context.Context, m *mirror, plan func(*Round)) error {
	var pause backoff
	for cursor := 0; ; {
		began := time.Now()
		claims := planRound(m.cell, c.Name, began, &cursor, plan)
		// A round in vain is followed by as long a rest, so that a full cell leaves time to read the feed.
		sequence, rest := m.sequence, time.Since(began)
		if len(claims) > 0 {
			reply, err := c.claim(ctx, claims)
			if err != nil {
				return err
			}
			sequence, rest = reply.Sequence, pause.after(claims, reply)
		} else if !m.awaitChange(ctx) {
			return nil
		}
		if !m.catchUp(ctx, sequence, rest) {
			return nil
		}
	}
}

// mirror is a copy of the cell. Those of its methods that wait report false if ctx ends first.
type mirror struct {
	cell    *state.Cell
	updates chan *protocol.Update
	// sequence is zero while the copy stands between two commits.
	sequence uint64
}

func (m *mirror) receive(ctx context.Context, feed protocol.Scheduling_FollowClient) error {
	for {
		update, err := feed.Recv()
		if err != nil {
			return err
		}
		select {
		case m.updates <- update:
		case <-ctx.Done():
			return nil
		}
	}
}

func (m *mirror) apply(update *protocol.Update) {
	for _, record := range update.Records {
		if record.Kind != nil { // A newer master may have kinds that this program does not.
			m.cell.Apply(record)
		}
	}
	m.sequence = update.Sequence
}

func (m *mirror) awaitChange(ctx context.Context) bool {
	select {
	case update := <-m.updates:
		m.apply(update)
	case <-time.After(reviewInterval):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// catchUp applies updates until the copy has reached a sequence, some time has passed, and those that were waiting are in.
func (m *mirror) catchUp(ctx context.Context, sequence uint64, atLeast time.Duration) bool {
	var rested <-chan time.Time
	if atLeast > time.Millisecond {
		rested = time.After(atLeast)
	}
	for waiting := len(m.updates); m.sequence < max(sequence, 1) || rested != nil || waiting > 0; {
		select {
		case update := <-m.updates:
			m.apply(update)
			waiting--
		case <-rested:
			rested = nil
		case <-ctx.Done():
			return false
		}
	}
	return ctx.Err() == nil
}
