package cell

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// EventKinds returns, sorted, every kind that an event can have.
func EventKinds() []string {
	kinds := strings.Fields(`
		submitted scaled autoscale down rollout rerun revived released cancelled skipped succeeded failed fired repack repacking
		placed queued returned refused restarting exited evicted killed lost replacing moving resized healthy unhealthy sidecar exec unknown adopted
		enrolled moved changed unreachable up quarantined draining drained undrained forgotten certificate volume
		founded restored resumed master backup user team token quota pool secret package called`)
	for kind := range Lapse_Kind_name {
		kinds = append(kinds, Lapse_Kind(kind).Word())
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

// CheckEventFilter refuses a question that no event could answer, where "none" would mislead. Either time may be zero.
func CheckEventFilter(kinds, causes []string, since, until time.Time) error {
	check := func(what string, words, known []string) error {
		for _, word := range words {
			if !slices.Contains(known, word) {
				return fmt.Errorf("%.100q is not a %s of event: those are %s", word, what, strings.Join(known, ", "))
			}
		}
		return nil
	}
	if err := check("kind", kinds, EventKinds()); err != nil {
		return err
	}
	if !until.IsZero() && !since.Before(until) {
		return fmt.Errorf("the period is empty: it is to begin at %s and end at %s", since.Format(time.RFC3339), until.Format(time.RFC3339))
	}
	return check("cause", causes, EventCauses())
}
