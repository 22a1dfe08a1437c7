package api

import (
	"time"

	"borgcell/cell"
)

// Period returns a zero time for an end that is left open.
func (r *ListEventsRequest) Period() (since, until time.Time) {
	if r.Since != nil {
		since = r.Since.AsTime().Local()
	}
	if r.Until != nil {
		until = r.Until.AsTime().Local()
	}
	return since, until
}

// Check refuses filters that no event could match.
func (r *ListEventsRequest) Check() error {
	since, until := r.Period()
	return cell.CheckEventFilter(r.Kinds, r.Causes, since, until)
}
