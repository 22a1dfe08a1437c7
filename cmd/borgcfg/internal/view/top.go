package view

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"borgcell/cell"
	"borgcell/cell/api"
)

// TopReport is the answer of `top`.
type TopReport struct{ all, shown []*api.TaskUsage }

// NewTopReport sorts tasks by their use of one resource, and keeps the greatest to show.
func NewTopReport(tasks []*api.TaskUsage, by cell.Dimension, limit uint32) TopReport {
	slices.SortStableFunc(tasks, func(a, b *api.TaskUsage) int { return cmp.Compare(b.Used.Amount()[by], a.Used.Amount()[by]) })
	return TopReport{tasks, tasks[:min(uint32(len(tasks)), limit)]}
}

// MarshalJSON returns an array of the tasks that are shown.
func (r TopReport) MarshalJSON() ([]byte, error) { return Array(r.shown).MarshalJSON() }

// Write writes a row for each task that is shown, and one for the sum of all.
func (r TopReport) Write(w io.Writer) error {
	var used, reserved, requested cell.Amount
	for _, task := range r.all {
		used, reserved, requested = used.Plus(task.Used.Amount()), reserved.Plus(task.Reserved.Amount()), requested.Plus(task.Requested.Amount())
	}
	table := tableOf(r.shown, func(task *api.TaskUsage) []string {
		return append([]string{task.Name, task.Machine, fmt.Sprint(task.Priority)}, usageCells(task.Used.Amount(), task.Reserved.Amount(), task.Requested.Amount())...)
	}, "NAME", "MACHINE", "PRIORITY", "CPU-USED", "CPU-RESERVED", "CPU-REQUESTED", "RAM-USED", "RAM-RESERVED", "RAM-REQUESTED")
	table.rows = append(table.rows, append([]string{"TOTAL", "", ""}, usageCells(used, reserved, requested)...))
	var p page
	_ = table.Write(&p) // A buffer takes any write.
	if hidden := len(r.all) - len(r.shown); hidden > 0 {
		p.line("The total includes %d more: see them with --limit %d", hidden, len(r.all))
	}
	return p.send(w)
}

// sampled are the resources whose use is measured, and can be reclaimed.
var sampled = []cell.Dimension{cell.CPU, cell.RAM}

func usageCells(amounts ...cell.Amount) (cells []string) {
	for _, d := range sampled {
		for _, amount := range amounts {
			cells = append(cells, quantity(d, amount[d]))
		}
	}
	return cells
}
