package jobfile

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"go.starlark.net/starlark"

	"borgcell/cell"
)

var cronField = field{
	name: "cron", only: cell.JobSpec_BATCH, aliases: []string{"schedule", "crontab", "periodic", "time_zone", "timezone", "overlap"},
	read: readCron,
	show: showCron,
}

func readCron(r *reader, s *cell.JobSpec, value starlark.Value) {
	c := &cell.Cron{}
	if call, ok := value.(*clause); ok && call.function == "schedule" {
		r.arguments(call, "when", parameters{
			"when":      func(v starlark.Value) { c.Expression = r.text(v) },
			"zone":      func(v starlark.Value) { c.Zone = r.text(v) },
			"overlap":   func(v starlark.Value) { c.Overlap = parsed(r, v, parseOverlap) },
			"max_delay": func(v starlark.Value) { c.MaxDelay = r.duration(v) },
			"keep":      func(v starlark.Value) { c.Keep = new(r.count(v)) },
			"paused":    func(v starlark.Value) { c.Paused = r.truth(v) },
		})
	} else if text, ok := value.(starlark.String); ok {
		c.Expression = string(text)
	} else {
		r.expected(`a string such as "0 3 * * *", or schedule()`, value)
		return
	}
	// Crontabs give the zone in front.
	first, rest, _ := strings.Cut(strings.TrimSpace(c.Expression), " ")
	if zone, found := strings.CutPrefix(strings.TrimPrefix(first, "CRON_"), "TZ="); found && zone != "" && c.Zone == "" {
		c.Zone, c.Expression = zone, rest
	}
	c.Expression = strings.Join(strings.Fields(c.Expression), " ")
	s.Cron = c
}

func parseOverlap(text string) (cell.Cron_Overlap, error) {
	if rule, known := cell.Cron_Overlap_value[strings.ToUpper(text)]; known {
		return cell.Cron_Overlap(rule), nil
	}
	return 0, fmt.Errorf(`%.80q is no rule for overlap: write "skip", "queue", "replace" or "allow"`, text)
}

func showCron(s *cell.JobSpec) []Setting {
	c := s.Cron
	if c == nil {
		return nil
	}
	text := fmt.Sprintf("schedule(%s, zone = %s, overlap = %s", literal(c.Expression), literal(cmp.Or(c.Zone, "UTC")), literal(c.Overlap.Word()))
	if c.MaxDelay != nil {
		text += ", max_delay = " + literal(cell.FormatDuration(c.MaxDelay.AsDuration()))
	}
	if c.Keep != nil && *c.Keep != cell.DefaultKeptRuns {
		text += fmt.Sprint(", keep = ", *c.Keep)
	}
	if c.Paused {
		text += ", paused = True"
	}
	// A government can change a zone, and then the same file makes another job.
	rules := sha256.Sum256(fmt.Append(nil, c.Rules.GetChanges(), c.Rules.GetOffsets()))
	return []Setting{{Value: text + ")", exact: fmt.Sprintf("zone rules %x", rules[:4])}}
}
