package operate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
)

// FiringTime writes a firing, which comes in RFC 3339, as the clocks of its job's zone show it.
func FiringTime(firing string) string {
	at, err := time.Parse(time.RFC3339, firing)
	if err != nil {
		return firing
	}
	return at.Format("Mon 2006-01-02 15:04:05 -07:00")
}

// NextFirings writes each of a cron job's next firings, and how far off it is.
func NextFirings(cron *api.CronStatus) (lines []string) {
	for _, firing := range cron.Next {
		at, _ := time.Parse(time.RFC3339, firing)
		lines = append(lines, fmt.Sprintf("%s (in %s)", FiringTime(firing), console.Span(time.Until(at).Round(time.Second))))
	}
	return lines
}

// registered is the goal of a cron job that is up.
func registered(job *api.JobStatus, stage Stage) verdict {
	switch {
	case stage == Done:
		return verdict{failure: fmt.Errorf("%s is a cron job, so it is never done: wait for one of its runs, which `borgcfg status %[1]s` lists", job.Name)}
	case len(job.Cron.Next) == 0:
		return verdict{reached: fmt.Sprintf("%s is registered, and paused. To run it now: borgcfg trigger %[1]s", job.Name)}
	}
	return verdict{reached: fmt.Sprintf("%s is registered. It next fires, in %s, at %s.", job.Name, job.Cron.Zone, strings.Join(NextFirings(job.Cron), ", then "))}
}

func cronSummary(cron *api.CronStatus) string {
	var parts []string
	if count := len(cron.Recent); count > 0 {
		parts = append(parts, "latest firing "+cron.Recent[count-1].Result)
	}
	if next := NextFirings(cron); len(next) > 0 {
		parts = append(parts, "next "+next[0])
	}
	return strings.Join(parts, ", ")
}

func (s *Session) logsOfLatestRun(ctx context.Context, job *api.JobStatus, asked cell.Name, options LogOptions) error {
	for _, firing := range slices.Backward(job.Cron.Recent) {
		if firing.Run == "" {
			continue
		}
		s.Console.Say("The latest run of %s is %s.", job.Name, firing.Run)
		if options.Name = firing.Run; asked.IsTask {
			options.Name = cell.TaskName(firing.Run, asked.Index)
		}
		return s.Logs(ctx, options)
	}
	return fmt.Errorf("%s has had no run yet: `borgcfg trigger %[1]s` starts one", job.Name)
}
