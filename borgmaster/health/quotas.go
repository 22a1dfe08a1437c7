package health

import (
	"fmt"

	"borgcell/cell"
)

const (
	nearlyUsed    = 0.9
	expiryWarning = 7 * cell.Day
)

// quotas passes over those that nothing uses.
func (e *examination) quotas() {
	expiring, full := e.gather("quota_expiring", "owner"), e.gather("quota_used", "owner")
	// An owner counts once, by the highest band.
	named := map[*gathering]string{}
	keys := e.Cell.Accounts()
	for i := range keys {
		key := keys[len(keys)-1-i]
		grant, used := e.Cell.Quota(key), e.Cell.Account(key).Charged
		if grant == nil || used == (cell.Amount{}) || e.Cell.Unlimited(key) {
			continue
		}
		add := func(to *gathering, level severity, weight int64, predicate string) {
			if named[to] != key.Owner {
				named[to] = key.Owner
				to.add(level, key.Owner, weight, func() (string, string) {
					return fmt.Sprintf("The %s quota of %s %s", key.Band, key.Owner, predicate), "borgcfg get quotas " + key.Owner
				})
			}
		}
		switch left := -e.since(grant.ExpiresMs); {
		case grant.ExpiresMs == 0 || left > expiryWarning:
		case left <= 0:
			add(expiring, warning, -grant.ExpiresMs, "has expired, so its jobs go on but none can be added or grow")
			continue
		default:
			add(expiring, warning, -grant.ExpiresMs, "expires in "+e.span(grant.ExpiresMs))
		}
		var tightest cell.Dimension
		var share float64
		for d := range cell.Dimensions {
			if limit, limited := grant.Limits.Of(d); limited && float64(used[d]) > share*float64(max(limit, 1)) {
				tightest, share = d, float64(used[d])/float64(max(limit, 1))
			}
		}
		if limit, _ := grant.Limits.Of(tightest); share >= nearlyUsed {
			add(full, severe(share > 1, warning, notice), int64(100*share), fmt.Sprintf("is %.0f%% used: %s %s of %s", 100*share, tightest, tightest.Format(used[tightest]), tightest.Format(limit)))
		}
	}
}
