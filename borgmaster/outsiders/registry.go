// Package outsiders is a leading master's dealings with outside schedulers: their feed, their claims and their offers.
// Nothing here is stored. It decides no placement, and each scheduler starts afresh with a new leader.
package outsiders

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Registry is what one leader knows of outside schedulers. Its zero value is ready for use.
type Registry struct {
	mu     sync.Mutex
	byName map[string]*scheduler
	market Market
}

type scheduler struct {
	// However many calls it makes at once, a scheduler has one turn at each of these.
	snapshots, claims, offers turn

	mu sync.Mutex
	// feeds ends each open call of Follow, oldest first.
	feeds              []*context.CancelCauseFunc
	granted, refused   uint32
	lastClaim, lastAsk time.Time
	lastRefusal        string
}

func (r *Registry) named(name string) *scheduler {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName == nil {
		r.byName = map[string]*scheduler{}
	}
	if r.byName[name] == nil {
		r.byName[name] = &scheduler{snapshots: make(turn, 1), claims: make(turn, 1), offers: make(turn, 1)}
	}
	return r.byName[name]
}

func (s *scheduler) connect(end context.CancelCauseFunc) (disconnect func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.feeds = append(s.feeds, &end); len(s.feeds) > maxFeeds {
		(*s.feeds[0])(errSuperseded)
		s.feeds = s.feeds[1:]
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.feeds = slices.DeleteFunc(s.feeds, func(other *context.CancelCauseFunc) bool { return other == &end })
	}
}

// A turn is held by one call at a time.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t turn) release() { <-t }

// rest releases a turn that held the view, and so commits, for a time. No scheduler gets to do that for over a tenth of the time.
func (t turn) rest(held time.Duration) { time.AfterFunc(9*held, t.release) }
