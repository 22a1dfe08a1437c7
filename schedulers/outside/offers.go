package outside

import (
	"context"
	"slices"
	"strings"

	"borgcell/schedulers/protocol"
)

// TakeOffers calls decide with each lot of free room that the cell offers for the scheduler's pending tasks. It accepts by returning
// claims: some of an offer's own, or others. A machine that it claims nothing of is declined for a few seconds, and offered to others.
// TakeOffers keeps no copy of the cell. It returns when ctx ends, or the cell refuses the scheduler's credentials.
func (c *Client) TakeOffers(ctx context.Context, decide func([]*protocol.Offer) []*protocol.Claim) error {
	return c.persist(ctx, func(answered func()) error {
		var pause backoff
		var declined []string
		for {
			patience, cancel := context.WithTimeout(ctx, callPatience)
			reply, err := c.Scheduling.Offers(patience, &protocol.OffersRequest{Scheduler: c.Name, Decline: declined})
			if cancel(); err != nil {
				return err
			}
			answered()
			var claims []*protocol.Claim
			if len(reply.Offers) > 0 {
				claims = decide(reply.Offers)
			}
			if declined = unclaimed(reply.Offers, claims); len(claims) == 0 {
				continue
			}
			slices.SortStableFunc(claims, func(a, b *protocol.Claim) int { return strings.Compare(a.Job, b.Job) }) // A gang may span offers.
			outcome, err := c.claim(ctx, claims)
			if err != nil {
				return err
			}
			sleep(ctx, pause.after(claims, outcome))
		}
	})
}

func unclaimed(offers []*protocol.Offer, claims []*protocol.Claim) (machines []string) {
	claimed := map[string]bool{}
	for _, claim := range claims {
		claimed[claim.Machine] = true
	}
	for _, offer := range offers {
		if !claimed[offer.Machine] {
			machines = append(machines, offer.Machine)
		}
	}
	return machines
}
