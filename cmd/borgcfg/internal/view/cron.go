package view

import (
	"strings"

	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/operate"
)

// cronFacts takes the place of a count of tasks, which a cron job does not have.
func (p *page) cronFacts(cron *api.CronStatus) {
	p.fact("Schedule", "%s, in %s; on overlap, %s", cron.Schedule, cron.Zone, cron.Overlap)
	for _, firing := range operate.NextFirings(cron) {
		p.fact("Next", "%s", firing)
	}
}

func firings(cron *api.CronStatus) *Table {
	return tableOf(cron.GetRecent(), func(firing *api.FiringStatus) []string {
		var notes []string
		if firing.ByHand {
			notes = append(notes, "started by hand")
		}
		if firing.Through != "" {
			notes = append(notes, "and all through "+operate.FiringTime(firing.Through))
		}
		if firing.Reason != "" {
			notes = append(notes, firing.Reason)
		}
		took := age(firing.Started)
		if firing.Ended != nil {
			took = console.Span(firing.Ended.AsTime().Sub(firing.Started.AsTime()))
		}
		return []string{operate.FiringTime(firing.Scheduled), firing.Result, firing.Run, took, strings.Join(notes, ": ")}
	}, "SCHEDULED", "RESULT", "RUN", "TIME", "NOTES")
}
