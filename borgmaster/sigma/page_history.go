package sigma

import (
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
)

func historyPage(v *visit) (page, error) {
	return page{Template: "history", Title: "History", Tab: "history", Content: struct {
		Kinds, Causes []string
		Events        *part[listing[*api.EventStatus]]
	}{cell.EventKinds(), cell.EventCauses(), load(v, v.history)}}, nil
}

func (v *visit) history() (events listing[*api.EventStatus], err error) {
	among := &api.ListEventsRequest{
		Machine: v.param("machine"), Owner: v.param("owner"), Actor: v.param("actor"), Kinds: strings.Fields(v.param("kind")), Causes: strings.Fields(v.param("cause")),
	}
	if among.Since, among.Until, err = v.period(); err != nil {
		return events, err
	}
	events, err = list[api.EventStatus](v, v.paged(&api.QueryRequest{Kind: "events", Name: v.param("job"), Events: among}))
	if slices.Reverse(events.Rows); events.Next != "" && events.Previous == "" && among.Until == nil { // New events must not shift the later pages.
		events.Next = v.with("page", "2", "until", events.Rows[0].Time.AsTime().Add(time.Millisecond).In(v.zone).Format(time.RFC3339Nano))
	}
	return events, err
}
