package views

import (
	"testing"
	"time"

	"borgcell/cell"
)

func TestSizing(t *testing.T) {
	amount := func(cpu, mib int64) cell.Amount { return cell.Amount{cell.CPU: cpu, cell.RAM: mib * cell.MiB} }
	requested := amount(2000, 1024)
	typical := make([]Measure, 10)
	for i := range typical {
		typical[i] = Measure{Peak: amount(200, 100), Whole: true}
	}
	typical[0].Peak = amount(1900, 300)
	for name, c := range map[string]struct {
		measures []Measure
		want     cell.Amount
	}{
		"one outlier decides memory, and not CPU":   {typical, amount(220, 384)},
		"a close fit is left alone":                 {[]Measure{{Peak: amount(1700, 800), Seen: time.Hour}}, requested},
		"a task just started gives nothing up":      {[]Measure{{Peak: amount(1, 1), Seen: time.Second}}, requested},
		"one at its memory limit gets more at once": {[]Measure{{Peak: amount(1, 1024), Seen: time.Second}}, amount(2000, 1536)},
		"one that uses more CPU than it asks for":   {[]Measure{{Peak: amount(3900, 800), Seen: time.Hour}}, amount(4300, 1024)},
	} {
		sizing := Size(requested, c.measures)
		if got := sizing.Recommended.Amount(); got != c.want || (got == requested) != (sizing.Advice == nil) {
			t.Errorf("%s: got %v and %q, want %v", name, got, sizing.Advice, c.want)
		}
	}
}
