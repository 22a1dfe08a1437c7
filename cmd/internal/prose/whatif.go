package prose

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"borgcell/cell"
	"borgcell/cell/api"
	"borgcell/cmd/internal/console"
)

// The text is to fit on a screen or two. JSON has the rest.
const mostRows, mostNames, mostReasons = 20, 3, 5

// WriteWhatIf writes what would happen.
func WriteWhatIf(w io.Writer, reply *api.WhatIfReply) error {
	var p page
	for _, job := range reply.Jobs {
		p.forecast(job)
	}
	p.displaced(reply)
	p.outages(reply.Outages)
	if reply.PendingBefore > 0 || len(reply.Notes) > 0 {
		p.gap()
	}
	if reply.PendingBefore > 0 {
		p.line("Note: Even without the change, the cell has %s.", cell.Count(reply.PendingBefore, "pending task"))
	}
	for _, note := range reply.Notes {
		p.line("Note: %s", note)
	}
	var text strings.Builder
	for _, line := range p {
		text.WriteString(console.Escape(line) + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (p *page) gap() {
	if len(*p) > 0 {
		p.line("")
	}
}

// table takes rows whose cells are apart by tabs.
func (p *page) table(rows []string, hidden int) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(columns, strings.Join(rows, "\n")+"\n") // A builder takes any write.
	_ = columns.Flush()
	for line := range strings.Lines(text.String()) {
		p.line("  %s", strings.TrimRight(line, " \n"))
	}
	if hidden > 0 {
		p.line("  ... and %d more: see -o json", hidden)
	}
}

func (p *page) forecast(job *api.JobForecast) {
	p.line("%s", job.Summary)
	if job.Why != nil {
		for _, line := range Why(job.Why) {
			p.line("  %s", line)
		}
	}
	more := job.More
	if more == nil || more.ByEvicting == 0 && job.Pending > 0 {
		return
	}
	room := "room for " + cell.Count(more.WithoutEvicting, "more task")
	switch {
	case more.ByEvicting == 0:
		room = "no room for another task"
	case more.WithoutEvicting == 0:
		room = "room for " + cell.Count(more.ByEvicting, "more task") + ", but only by evicting"
	case more.ByEvicting > more.WithoutEvicting:
		room += fmt.Sprintf(", or %d by evicting", more.ByEvicting)
	}
	if more.WithinQuota != nil && *more.WithinQuota < more.ByEvicting {
		room += fmt.Sprintf("; its quota admits %d more", *more.WithinQuota)
	}
	p.line("  There would be %s.", room)
}

// Evictions returns a sentence on all that would be evicted, or "".
func Evictions(reply *api.WhatIfReply) string {
	var total uint32
	var parts []string
	for _, e := range reply.Evictions {
		total, parts = total+e.Tasks, append(parts, fmt.Sprintf("%d of priority %d", e.Tasks, e.Priority))
	}
	if total == 0 {
		return ""
	}
	return fmt.Sprintf("It would evict %s: %s.", cell.Count(total, "task"), strings.Join(parts, ", "))
}

func (p *page) displaced(reply *api.WhatIfReply) {
	if len(reply.Lost)+len(reply.Drained)+len(reply.Displaced) > 0 {
		p.gap()
	}
	if len(reply.Lost) > 0 {
		p.line("Losing %s: %s.", cell.Count(len(reply.Lost), "machine"), Some(reply.Lost, mostNames, len(reply.Lost)))
	}
	if len(reply.Drained) > 0 {
		p.line("Draining %s: %s.", cell.Count(len(reply.Drained), "machine"), Some(reply.Drained, mostNames, len(reply.Drained)))
	}
	if !reply.Incomplete || len(reply.Evictions) > 0 {
		p.line("%s", cmp.Or(Evictions(reply), "Nothing would be evicted."))
	}
	if len(reply.Displaced) == 0 {
		if len(reply.Lost)+len(reply.Drained) > 0 {
			p.line("No task would have to move.")
		}
		return
	}
	p.line("%s would have to leave: %s.", cell.Count(reply.Totals.GetTasks(), "task"), fates(reply.Totals))
	shown := reply.Displaced[:min(len(reply.Displaced), mostRows)]
	rows, reasons := []string{"JOB\tPRIORITY\tCAUSE\tTHEN\tTASKS"}, page{}
	explained := map[string]bool{}
	for _, d := range shown {
		cause := strings.Replace(d.Cause, "deadline", "stopped at the deadline", 1)
		if d.EvictedFor != "" {
			cause += " for " + d.EvictedFor
		}
		var tasks []string
		for _, task := range d.Tasks {
			text := strings.TrimPrefix(task.Name, d.Job+"/") + " on " + task.From
			if task.To != "" {
				text += " -> " + task.To
			}
			tasks = append(tasks, text)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%s\t%s\t%s", d.Job, d.Priority, cause, fates(d.Fates), Some(tasks, mostNames, int(d.Fates.GetTasks()))))
		if d.Reason != "" && !explained[d.Job] && len(reasons) < mostReasons {
			explained[d.Job] = true
			reasons.line("%s", d.Reason)
		}
	}
	p.table(rows, len(reply.Displaced)-len(shown)+int(reply.Omitted))
	*p = append(*p, reasons...)
}

func fates(f *api.Fates) string {
	var parts []string
	add := func(tasks uint32, fate string) {
		if tasks > 0 {
			parts = append(parts, fmt.Sprint(tasks, " ", fate))
		}
	}
	add(f.GetPlaced(), "placed again")
	add(f.GetPending(), "pending")
	add(f.GetPinned(), "pinned")
	add(f.GetGone(), "not needed elsewhere")
	return strings.Join(parts, ", ")
}

func (p *page) outages(outages []*api.Outage) {
	if len(outages) == 0 {
		return
	}
	p.gap()
	p.line("%s would fall below budget:", cell.Count(len(outages), "service"))
	shown, rows := outages[:min(len(outages), mostRows)], []string{"JOB\tREPLICAS\tMAX_UNAVAILABLE\tDOWN AT WORST\tSTAYING DOWN"}
	for _, o := range shown {
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%d\t%d", o.Job, o.Replicas, o.MaxUnavailable, o.AtWorst, o.AtEnd))
	}
	p.table(rows, len(outages)-len(shown))
}
