package operate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/prose"
)

const (
	victimsNamed      = 3
	evictionsPatience = 2 * time.Second
	// The master's clock chooses the events, with slack for the way there. This computer's only bounds the search.
	evictionsSlack, clockSlack = time.Second, 10 * time.Minute
)

// TellEvictions says whose room the jobs of a submission have taken since it began. If the cell cannot tell, it says nothing.
func (s *Session) TellEvictions(ctx context.Context, changes []*api.JobChange, began time.Time) {
	takers := map[string]bool{}
	for _, change := range changes {
		if change.Action != api.JobChange_UNCHANGED && change.Action != api.JobChange_ORPHAN && change.Action != api.JobChange_PRUNE {
			takers[change.Name] = true
		}
	}
	if len(takers) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, evictionsPatience)
	defer cancel()
	lost := map[string]int{}
	err := receive(ctx, s, s.Master.Query, &api.QueryRequest{
		Kind: "events", Events: &api.ListEventsRequest{Kinds: []string{"evicted"}, Since: timestamppb.New(began.Add(-clockSlack))},
		Where:   fmt.Sprintf(`time > now - duration("%dms") && caused_by.contains("/")`, (time.Since(began) + evictionsSlack).Milliseconds()),
		GroupBy: `taker=caused_by.substring(0, caused_by.lastIndexOf("/")), victim=subject.substring(0, subject.lastIndexOf("/"))`,
	}, func(page *api.QueryPage) error {
		for _, row := range page.Rows {
			if taker, victim, count := row.Values[0], row.Values[1], row.Values[2]; takers[taker.GetStringValue()] {
				lost[victim.GetStringValue()] += int(count.GetNumberValue())
			}
		}
		return nil
	})
	if err != nil || len(lost) == 0 {
		return
	}
	total, shares := 0, []string(nil)
	for _, job := range slices.SortedFunc(maps.Keys(lost), func(a, b string) int { return cmp.Or(cmp.Compare(lost[b], lost[a]), cmp.Compare(a, b)) }) {
		total, shares = total+lost[job], append(shares, fmt.Sprint(lost[job], " of ", job))
	}
	s.Console.Say("To make room, the cell evicted %s: %s. (More: borgcfg get events --kind evicted)", cell.Count(total, "task"), prose.Some(shares, victimsNamed, len(shares)))
}
