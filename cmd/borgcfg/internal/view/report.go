package view

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
	"borgcell/cmd/internal/prose"
)

// MostRows bounds the tables of a report, which should fit on a screen.
const MostRows = 12

// Report is an answer that can be written for people or for programs.
type Report interface {
	json.Marshaler
	Write(w io.Writer) error
}

// A page gathers a report's text, so that it is written, or fails, in one piece.
type page struct{ bytes.Buffer }

func (p *page) line(format string, args ...any) {
	p.WriteString(console.Escape(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) fact(name, format string, args ...any) {
	p.line("%-10s %s", name+":", fmt.Sprintf(format, args...))
}

// table adds a table that shows some of total rows, and says how to see the rest.
func (p *page) table(table *Table, total int, command string) {
	if len(table.rows) == 0 {
		return
	}
	p.line("")
	_ = table.Write(p) // A buffer takes any write.
	if hidden := total - len(table.rows); hidden > 0 {
		p.line("... and %d more: %s", hidden, command)
	}
}

func (p *page) send(w io.Writer) error {
	_, err := p.WriteTo(w)
	return err
}

// WhyReport is the answer of `why`.
type WhyReport struct{ Why *api.Explanation }

// MarshalJSON returns the explanation as it came.
func (r WhyReport) MarshalJSON() ([]byte, error) { return object{r.Why}.MarshalJSON() }

// Write writes the explanation's sentences.
func (r WhyReport) Write(w io.Writer) error {
	var p page
	p.explanation(r.Why)
	if len(r.Why.Unhealthy) > 0 {
		p.line("Placed, but not healthy:")
	}
	for _, sentence := range r.Why.Unhealthy {
		p.line("  - %s", sentence)
	}
	return p.send(w)
}

func (p *page) explanation(why *api.Explanation) {
	for _, line := range prose.Why(why) {
		p.line("%s", line)
	}
}
