// Package quota is the arithmetic of who may have how much: admission against a grant, and fair shares.
package quota

import (
	"fmt"
	"strings"
	"time"

	"borgcell/cell"
)

// Charge returns what a number of tasks count against a quota. Past the largest
// quota that can be written it stops growing, so that no count of tasks overflows it.
func Charge(demand cell.Amount, tasks uint32) cell.Amount {
	const beyondAny = cell.MaxSize + 1
	for d, each := range demand {
		if tasks > 0 && each > beyondAny/int64(tasks) {
			demand[d] = beyondAny
		} else {
			demand[d] *= int64(tasks)
		}
	}
	return demand
}

// InForce reports whether there is a grant and it has not expired.
func InForce(grant *cell.Quota, nowMs int64) bool {
	return grant != nil && (grant.ExpiresMs == 0 || nowMs < grant.ExpiresMs)
}

// Request is a change in what an owner is charged in one band.
type Request struct {
	Owner         string
	Band          cell.Band
	Before, After cell.Amount
}

// Admit returns a refusal for people, or "" if the request is within the grant, which may be nil.
// Only growth is refused: an owner who is over a lowered or expired quota may keep or shrink what runs.
func Admit(request Request, grant *cell.Quota, nowMs int64) string {
	var asked cell.Amount
	var over []string
	wanted := &cell.Limits{}
	for d := range cell.Dimensions {
		after := request.After[d]
		if after < 0 { // The sum of a great many vast jobs.
			after = cell.MaxSize + 1
		}
		if asked[d] = max(after-request.Before[d], 0); asked[d] == 0 {
			continue
		}
		if limit, limited := grant.GetLimits().Of(d); !InForce(grant, nowMs) || limited && after > limit {
			wanted.Set(d, &after)
			over = append(over, d.String())
		}
	}
	if over == nil {
		return ""
	}
	headline, granted := fmt.Sprintf("would exceed its %s quota of %s", request.Band, strings.Join(over, " and ")), grant.GetLimits().Text()
	ways := []string{"ask for less: fewer replicas, or smaller tasks"}
	if request.Before != (cell.Amount{}) {
		ways = append(ways, "wait for other jobs to end, or take some down")
	}
	if grant == nil {
		headline, granted, ways = fmt.Sprintf("has no %s quota", request.Band), "nothing", nil
	} else if !InForce(grant, nowMs) {
		headline, ways = fmt.Sprintf("has no %s quota any more", request.Band), nil
		granted = "nothing since " + time.UnixMilli(grant.ExpiresMs).UTC().Format("2006-01-02 15:04 UTC")
	}
	ways = append(ways, `set priority = "best_effort", which needs no quota but gives way to all other work`,
		fmt.Sprintf("have an admin run: borgcfg quota set %s --band %s%s", request.Owner, request.Band, flags(wanted)))
	return fmt.Sprintf("%s %s\n  asked:   %s\n  used:    %s\n  granted: %s\nYou can:\n  - %s",
		request.Owner, headline, asked, request.Before, granted, strings.Join(ways, "\n  - "))
}

// flags writes limits for a command line, rounding sizes up so that the advice holds.
func flags(limits *cell.Limits) string {
	var text strings.Builder
	for d := range cell.Dimensions {
		limit, ok := limits.Of(d)
		if !ok {
			continue
		}
		written := d.Format(limit)
		if parsed, _ := cell.ParseSize(written); (d == cell.RAM || d == cell.Disk) && parsed < limit {
			written = fmt.Sprint((limit+cell.MiB-1)/cell.MiB, "MiB")
		}
		fmt.Fprintf(&text, " --%s %s", d, written)
	}
	return text.String()
}

// Oversold returns an error if promises, which include a new one, add up to more than
// the cell has of a resource in which the new one is larger than the one it replaces.
func Oversold(old, new *cell.Limits, promises []*cell.Limits, capacity cell.Amount) error {
	for d := range cell.Dimensions {
		limit, limited := new.Of(d)
		if was, wasLimited := old.Of(d); !limited || limit == 0 || wasLimited && limit <= was {
			continue
		}
		var total int64
		for _, promise := range promises {
			amount, _ := promise.Of(d)
			total += amount
		}
		if total > capacity[d] {
			return fmt.Errorf("the cell has %s %s, of which %s is promised already, so at most %s is left",
				d, d.Format(capacity[d]), d.Format(total-limit), d.Format(max(capacity[d]-total+limit, 0)))
		}
	}
	return nil
}
