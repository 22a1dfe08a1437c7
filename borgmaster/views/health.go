package views

import (
	"cmp"
	"fmt"
	"slices"

	"borgcell/cell"
	"borgcell/state"
)

const mostUnwellShown = 5

// healthOf returns the state of a running task's health, or "" if it has no check.
func healthOf(spec *cell.JobSpec, p *cell.Placement) string {
	if spec.Health == nil || p.Progress.GetPhase() != cell.Progress_RUNNING || p.Stopping() {
		return ""
	}
	return p.Progress.HealthState()
}

// checkSaw says in a phrase why a running task is not healthy.
func checkSaw(p *cell.Placement) string {
	found := p.Progress.GetHealth()
	switch {
	case found.GetSaw() == "" || p.Stopping():
		return ""
	case found.GivenUp:
		return "being restarted by its health check: " + found.Saw
	case found.FirstPassedMs == 0:
		return "not healthy yet: " + found.Saw
	}
	return "unhealthy: " + found.Saw
}

func sidecarTrouble(progress *cell.Progress) string {
	if exits := progress.GetSidecarExits(); exits > 0 {
		return fmt.Sprintf("%s (%s)", progress.LastSidecarExit, cell.Count(exits, "sidecar restart"))
	}
	return ""
}

// Unwell says what the checks of a job's first few unhealthy tasks saw.
func Unwell(job *state.Job) []string {
	if job.Spec.Health == nil {
		return nil
	}
	type finding struct {
		*cell.Placement
		saw string
	}
	var findings []finding
	for p := range job.Placements() {
		saw := checkSaw(p)
		if exit := p.Progress.GetExit(); saw == "" && !p.Serving() && exit.GetCause() == cell.Exit_UNHEALTHY {
			saw = exit.Reason
		}
		if saw != "" && !p.Stopping() && !p.Lost {
			findings = append(findings, finding{p, saw})
		}
	}
	slices.SortFunc(findings, func(a, b finding) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Id, b.Id)) })
	var sentences []string
	for _, f := range findings[:min(len(findings), mostUnwellShown)] {
		sentences = append(sentences, fmt.Sprintf("%s on %s: %s", cell.TaskName(job.Name, f.Index), f.Machine, f.saw))
	}
	if more := len(findings) - len(sentences); more > 0 {
		sentences = append(sentences, fmt.Sprintf("and %d more", more))
	}
	return sentences
}
