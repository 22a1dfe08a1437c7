package view

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"borgcell/cell"
	"borgcell/cell/api"
)

const (
	// mostFindings take two lines each. With the totals that makes a screen, and jobs get any room that is left.
	mostFindings = 10
	screenLines  = 32
)

// CellReport is the answer of `status` alone.
type CellReport struct{ Health *api.CellHealth }

// A tally counts things by their state.
type tally map[string]uint32

func (t tally) String() string {
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(t)) {
		if t[state] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", t[state], state))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// ofMachines names the largest few.
func (t tally) ofMachines() string {
	const most = 5
	var parts []string
	keys := slices.SortedFunc(maps.Keys(t), func(a, b string) int { return cmp.Or(cmp.Compare(t[b], t[a]), cmp.Compare(a, b)) })
	for _, key := range slices.Sorted(slices.Values(keys[:min(len(keys), most)])) {
		parts = append(parts, fmt.Sprintf("%s (%s)", key, cell.Count(t[key], "machine")))
	}
	if len(keys) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(keys)-most))
	}
	return strings.Join(parts, ", ")
}

// MarshalJSON returns the health as it came.
func (r *CellReport) MarshalJSON() ([]byte, error) { return object{r.Health}.MarshalJSON() }

// Write writes the findings, the totals, and the jobs that matter most.
func (r *CellReport) Write(w io.Writer) error {
	var p page
	h := r.Health
	if h.State == "ok" {
		p.line("Nothing is wrong.")
	}
	for _, finding := range h.Findings[:min(len(h.Findings), mostFindings)] {
		p.line("%-10s %s", strings.ToUpper(finding.Severity), finding.Summary)
		p.line("%-10s %s", "", finding.Command)
	}
	if more := len(h.Findings) - mostFindings; more > 0 {
		p.line("... and %d more: borgcfg status -o json", more)
	}
	p.line("")
	if h.Cell == "" { // The cell did not answer.
		for _, master := range h.Masters {
			p.fact("Master", "%s: %s", master.Address, strings.Join(master.Notes, "; "))
		}
		return p.send(w)
	}
	r.writeTotals(&p)
	var total int
	for _, jobs := range h.Jobs {
		total += int(jobs)
	}
	rows := max(screenLines-strings.Count(p.String(), "\n")-3, 0)
	p.table(Jobs(h.RecentJobs[:min(len(h.RecentJobs), rows)]), total, "borgcfg get jobs")
	return p.send(w)
}

func (r *CellReport) writeTotals(p *page) {
	h := r.Health
	var masters []string
	for _, master := range h.Masters {
		if master.State == "up" {
			masters = append(masters, master.Address)
		} else {
			masters = append(masters, master.Address+" ("+master.State+")")
		}
	}
	user := h.User
	if h.Role != user {
		user += " (" + h.Role + ")"
	}
	p.fact("Cell", "%s at %s, as %s", h.Cell, strings.Join(masters, ", "), user)
	if len(h.Machines) == 0 {
		p.fact("Machines", "none: add one with borgcfg token create machine")
	} else {
		p.fact("Machines", "%s", tally(h.Machines))
		p.fact("Isolation", "%s", tally(h.Isolation).ofMachines())
	}
	if len(h.Pools) > 0 {
		p.fact("Pools", "%s", tally(h.Pools).ofMachines())
	}
	capacity, allocated, used, reclaimed := h.Capacity.Amount(), h.Allocated.Amount(), h.Used.Amount(), h.Reclaimed.Amount()
	for d, title := range dimensionTitles() {
		if d := cell.Dimension(d); capacity[d] > 0 {
			var usage string
			if used[d]+reclaimed[d] > 0 {
				usage = fmt.Sprintf(", %s used, %s reclaimed", quantity(d, used[d]), quantity(d, reclaimed[d]))
			}
			p.fact(title, "%s of %s allocated (%.0f%%)%s", quantity(d, allocated[d]), d.Format(capacity[d]), 100*float64(allocated[d])/float64(capacity[d]), usage)
		}
	}
	p.fact("Jobs", "%s", tally(h.Jobs))
	p.fact("Tasks", "%s", tally(h.Tasks))
}
