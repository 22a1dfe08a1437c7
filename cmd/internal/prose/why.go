// Package prose turns the answers that several programs give into lines for people.
package prose

import (
	"fmt"
	"slices"
	"strings"

	"borgcell/cell/api"
)

// A page is lines that have yet to be escaped.
type page []string

func (p *page) line(format string, args ...any) { *p = append(*p, fmt.Sprintf(format, args...)) }

var outlooks = map[string]string{"not_yet": "Not yet", "blocked": "Blocked", "never": "Never"}

// Why returns the lines of an explanation. It leaves out what the summary has said already.
func Why(why *api.Explanation) []string {
	var p page
	for _, sentence := range why.Rollout {
		p.line("%s", sentence)
	}
	if len(why.Rollout) == 0 || why.Pending > 0 {
		p.line("%s", why.Summary)
	}
	for _, cause := range why.Causes {
		if len(why.Causes) > 1 || !strings.Contains(why.Summary, cause.Sentence) {
			p.line("  - %s", cause.Sentence)
		}
	}
	if why.Nearest != "" {
		p.line("%s", why.Nearest)
	}
	for _, sentence := range slices.Concat(why.Behind, why.Held) {
		p.line("%s", sentence)
	}
	if outlook := outlooks[why.Outlook]; !strings.Contains(why.Summary, outlook) {
		p.line("Outlook: %s.", strings.ToLower(outlook))
	}
	if len(why.Remedies) > 0 {
		p.line("What would help:")
	}
	for _, remedy := range why.Remedies {
		p.line("  - %s", remedy)
	}
	return p
}
