package scenarios

import (
	"slices"

	"borgcell/cell"
)

var eventKinds, eventCauses = cell.EventKinds(), cell.EventCauses()

// checkEvents holds every story and property to the words that users can filter by.
func (w *world) checkEvents(events []*cell.Event) {
	for _, event := range events {
		ends := event.Ended != nil || slices.Contains([]string{"evicted", "replacing", "moving", "restarting"}, event.Kind)
		taken := slices.Contains([]string{cell.CausePreempted, cell.CauseMinimum, cell.CauseResize}, event.Cause)
		switch {
		case !slices.Contains(eventKinds, event.Kind):
			w.t.Fatalf("cell.EventKinds lacks that of %v", event)
		case ends != slices.Contains(eventCauses, event.Cause), event.Ended.Stopping() && event.Ended.StopCause == "":
			w.t.Fatalf("%v has the wrong cause", event)
		case taken && event.CausedBy == "":
			w.t.Fatalf("%v does not say who took the room", event)
		}
	}
}
