package outsiders

import (
	"context"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/schedulers/protocol"
	"borgcell/state"
)

const (
	// A framework has a share in what is offered for this long after it last asked.
	presence = 2 * time.Second
	// Room that is another's by share, and that it has left free for this long, is offered to whoever asks.
	offerPatience = time.Second
	// That goes on until the room is gone, or for this long.
	longestUnrivalled = 10 * time.Second

	defaultDecline, longestDecline = 5 * time.Second, time.Hour
	longestWait                    = 5 * time.Second
	// lookInterval is for what time alone changes.
	lookInterval = 250 * time.Millisecond
)

// Offers returns as soon as there are any, or with none after a while.
func (r *Registry) Offers(ctx context.Context, name string, view *state.View, request *protocol.OffersRequest) (offers []*protocol.Offer, _ error) {
	declineFor := defaultDecline
	if request.DeclineFor != nil {
		declineFor = request.DeclineFor.AsDuration()
	}
	if declineFor < 0 || declineFor > longestDecline {
		return nil, status.Error(codes.InvalidArgument, "a machine is declined for no longer than an hour")
	}
	s, began := r.named(name), time.Now()
	for declined := request.Decline; ; declined = nil {
		if err := s.offers.take(ctx); err != nil {
			return nil, err
		}
		now := time.Now()
		followed := view.Read(func(c *state.Cell) {
			r.market.Decline(c, name, declined, now.Add(declineFor))
			offers = r.market.Offers(c, name, now)
		}).Followed()
		s.offers.rest(time.Since(now))
		s.mu.Lock()
		s.lastAsk = now
		s.mu.Unlock()
		if len(offers) > 0 || now.Sub(began) >= longestWait {
			return offers, nil
		}
		select {
		case <-followed:
		case <-time.After(lookInterval):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Market divides free room between the frameworks that ask for it. It works each answer out anew from the
// cell as it is and remembers no offer, so there is none to lock, rescind or lose. Its zero value is ready for use.
type Market struct {
	mu         sync.Mutex
	frameworks map[string]*framework
}

type framework struct {
	name  string
	asked time.Time
	// declined says until when, and withheld since when a machine has had room for it that was another's.
	declined, withheld map[string]time.Time
	unrivalledUntil    time.Time
}

func (k *Market) named(name string) *framework {
	if k.frameworks == nil {
		k.frameworks = map[string]*framework{}
	}
	if k.frameworks[name] == nil {
		k.frameworks[name] = &framework{name: name, declined: map[string]time.Time{}}
	}
	return k.frameworks[name]
}

// Decline keeps machines out of a framework's offers, and so leaves them to others.
func (k *Market) Decline(c *state.Cell, name string, machines []string, until time.Time) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, machine := range machines {
		if c.Machine(machine) != nil {
			k.named(name).declined[machine] = until
		}
	}
}

// Offers returns a framework's part of the free room, as far as its pending tasks can use it.
func (k *Market) Offers(c *state.Cell, name string, now time.Time) []*protocol.Offer {
	k.mu.Lock()
	defer k.mu.Unlock()
	f := k.named(name)
	f.asked = now
	maps.DeleteFunc(f.declined, func(_ string, until time.Time) bool { return !until.After(now) })
	var rivals []*framework
	for _, other := range k.frameworks {
		if other != f && now.Sub(other.asked) < presence {
			rivals = append(rivals, other)
		}
	}
	alone, before := divide(c, now, f, nil), f.withheld
	if f.withheld = nil; len(alone) == 0 {
		f.unrivalledUntil = time.Time{}
	}
	if len(alone) == 0 || len(rivals) == 0 || now.Before(f.unrivalledUntil) {
		return alone
	}
	if fair := divide(c, now, f, rivals); len(fair) > 0 {
		return fair
	}
	f.withheld = map[string]time.Time{}
	for _, offer := range alone {
		since, known := before[offer.Machine]
		if !known {
			since = now
		}
		if f.withheld[offer.Machine] = since; now.Sub(since) >= offerPatience {
			f.withheld, f.unrivalledUntil = nil, now.Add(longestUnrivalled)
			return alone
		}
	}
	return nil
}
