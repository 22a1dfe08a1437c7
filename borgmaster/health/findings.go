package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/state"
)

// Situation is what findings go by.
type Situation struct {
	Cell *state.Cell
	Now  time.Time
	// User is who asks. Commands are chosen so that they may run them.
	User    string
	Masters []Master
	// LastManualBackup is zero if there has been none.
	LastManualBackup time.Time
}

type severity int

const (
	// critical is for production that is harmed, or a cell that is one step from stopping.
	critical severity = iota
	warning
	// notice needs nobody woken.
	notice
)

var severities = [...]string{"critical", "warning", "notice"}

// A kind is one sort of trouble. Those of one severity are shown in the order in which they were first looked for.
type kind struct{ word, subject string }

// trouble is one subject's. Only the worst of a kind is ever described.
type trouble struct {
	severity severity
	subject  string
	// weight puts the greater first, within a severity.
	weight   int64
	describe func() (sentence, command string)
}

const subjectsNamed = 5

// gathering is all the troubles of a kind.
type gathering struct {
	kind
	worst best[trouble]
	count uint32
}

func (g *gathering) add(level severity, subject string, weight int64, describe func() (sentence, command string)) {
	g.count++
	g.worst.add(trouble{level, subject, weight, describe})
}

type examination struct {
	Situation
	gatherings []*gathering
}

func (e *examination) gather(word, subject string) *gathering {
	g := &gathering{kind: kind{word, subject}, worst: best[trouble]{most: subjectsNamed, compare: func(a, b trouble) int {
		if order := cmp.Or(cmp.Compare(a.severity, b.severity), cmp.Compare(b.weight, a.weight)); order != 0 {
			return order
		}
		return cmp.Compare(a.subject, b.subject)
	}}}
	e.gatherings = append(e.gatherings, g)
	return g
}

// Examine returns the cell's state in a word, and its findings, worst first.
func Examine(situation Situation) (string, []*api.Finding) {
	e := &examination{Situation: situation}
	e.masters()
	e.restore()
	e.machines()
	e.jobs()
	e.drains()
	e.quotas()
	found := slices.DeleteFunc(e.gatherings, func(g *gathering) bool { return g.count == 0 })
	slices.SortStableFunc(found, func(a, b *gathering) int { return cmp.Compare(a.worst.items[0].severity, b.worst.items[0].severity) })
	var findings []*api.Finding
	for _, g := range found {
		findings = append(findings, g.finding())
	}
	if len(found) == 0 || found[0].worst.items[0].severity == notice {
		return "ok", findings
	}
	return findings[0].Severity, findings
}

func (g *gathering) finding() *api.Finding {
	worst := g.worst.items[0]
	finding := &api.Finding{Severity: severities[worst.severity], Kind: g.word, Subject: worst.subject, SubjectKind: g.subject, Count: g.count}
	for _, one := range g.worst.items {
		finding.Subjects = append(finding.Subjects, one.subject)
	}
	switch finding.Summary, finding.Command = worst.describe(); g.count {
	case 1:
	case 2:
		finding.Summary += "; likewise " + finding.Subjects[1]
	default:
		finding.Summary += fmt.Sprintf("; likewise %s and %s", finding.Subjects[1], cell.Count(g.count-2, "other "+g.subject))
	}
	if !strings.HasSuffix(finding.Summary, ".") {
		finding.Summary += "."
	}
	return finding
}

// brief keeps what a task or a machine said from filling the screen.
func brief(reason string) string {
	const most = 100
	if runes := []rune(reason); len(runes) > most {
		reason = string(runes[:most])
		if clause := strings.LastIndex(reason, "; "); clause > 0 {
			reason = reason[:clause]
		}
		return reason + "..."
	}
	return reason
}

// span rounds the time between a moment and now to its largest unit.
func (e *examination) span(ms int64) string {
	length := e.Now.Sub(time.UnixMilli(ms)).Abs()
	for _, unit := range []time.Duration{cell.Day, time.Hour, time.Minute} {
		if length >= 2*unit {
			return cell.FormatDuration(length.Round(unit))
		}
	}
	return cell.FormatDuration(length.Round(time.Second))
}

func (e *examination) since(ms int64) time.Duration { return e.Now.Sub(time.UnixMilli(ms)) }

func severe(condition bool, then, otherwise severity) severity {
	if condition {
		return then
	}
	return otherwise
}

// Certificates renew themselves about 243 days before they end, so one that is much nearer is not being renewed.
const certificateWarning, certificateAlarm = 200 * cell.Day, 14 * cell.Day

func (e *examination) certificate(g *gathering, holder string, standing *cell.CertificateStanding, command string) {
	left := -e.since(standing.GetExpiresMs())
	if standing.GetExpiresMs() == 0 || left > certificateWarning && standing.Problem == "" {
		return
	}
	g.add(severe(left < certificateAlarm, critical, warning), holder, -standing.ExpiresMs, func() (string, string) {
		ends := "ends in " + e.span(standing.ExpiresMs)
		if left < 0 {
			ends = "has ended"
		}
		return fmt.Sprintf("The certificate of the %s %s %s: %s", g.subject, holder, ends, cmp.Or(brief(standing.Problem), "it is not being renewed")), command
	})
}
